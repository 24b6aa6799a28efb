package e2b

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"godel.dev/godel/pkg/api"
)

type secretRequest struct {
	Name, Value string
	Metadata    map[string]string
}

// secretRecord is what Godel does not keep of a secret. It holds no value.
type secretRecord struct {
	Metadata  map[string]string `json:"metadata"`
	CreatedAt time.Time         `json:"createdAt"`
}

type secretInfo struct {
	secretRecord
	SecretID       string    `json:"secretID"`
	Name           string    `json:"name"`
	CurrentVersion int       `json:"currentVersion"`
	UpdatedAt      time.Time `json:"updatedAt"`
}

func (c *call) describeSecret(secret api.Secret) (secretInfo, error) {
	info := secretInfo{secretRecord{CreatedAt: secret.CreatedAt}, secret.Name, secret.Name, secret.Version, secret.CreatedAt}
	_, err := c.recordDir("secrets").get(secret.Name, &info.secretRecord)
	if info.Metadata == nil {
		info.Metadata = map[string]string{}
	}
	return info, err
}

func (c *call) findSecret(name string) (secretInfo, error) {
	secrets, err := c.godel.Secrets(c.ctx, c.team())
	index := slices.IndexFunc(secrets, func(secret api.Secret) bool { return secret.Name == name })
	if index < 0 {
		return secretInfo{}, cmp.Or[error](err, api.Errorf(api.CodeNotFound, "the team has no such secret"))
	}
	return c.describeSecret(secrets[index])
}

func (c *call) storeSecret(status int, wanted secretRequest, record secretRecord) error {
	secret, err := c.godel.SetSecret(c.ctx, c.team(), wanted.Name, []byte(wanted.Value), nil)
	if err != nil {
		return err
	}
	if record.CreatedAt = cmp.Or(record.CreatedAt, secret.CreatedAt); wanted.Metadata != nil {
		record.Metadata = wanted.Metadata
	}
	if err := c.recordDir("secrets").put(secret.Name, record); err != nil {
		return err
	}
	info, err := c.describeSecret(secret)
	if err != nil {
		return err
	}
	return c.reply(status, info)
}

func (c *call) createSecret() error {
	var wanted secretRequest
	if err := c.read(&wanted); err != nil {
		return err
	}
	if _, err := c.findSecret(wanted.Name); !api.HasCode(err, api.CodeNotFound) {
		return cmp.Or[error](err, api.FieldErrorf(api.CodeConflict, "name", "the team has a secret %s already", wanted.Name))
	}
	return c.storeSecret(http.StatusCreated, wanted, secretRecord{})
}

func (c *call) updateSecret() error {
	var wanted secretRequest
	before, err := c.findSecret(c.r.PathValue("secret"))
	if err != nil {
		return err
	}
	if err := c.read(&wanted); err != nil {
		return err
	}
	wanted.Name = before.Name
	return c.storeSecret(http.StatusOK, wanted, before.secretRecord)
}

func (c *call) getSecret() error {
	info, err := c.findSecret(c.r.PathValue("secret"))
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, info)
}

func (c *call) listSecrets() error {
	secrets, err := c.godel.Secrets(c.ctx, c.team())
	if err == nil {
		secrets, err = page(c, secrets, func(secret api.Secret) string { return secret.Name }, true)
	}
	listed := make([]secretInfo, len(secrets))
	for index := 0; index < len(secrets) && err == nil; index++ {
		listed[index], err = c.describeSecret(secrets[index])
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusOK, listed)
}

func (c *call) removeSecret() error {
	info, err := c.findSecret(c.r.PathValue("secret"))
	if err != nil {
		return err
	}
	if err := c.godel.RemoveSecret(c.ctx, c.team(), info.Name); err != nil {
		return err
	}
	return c.done(c.recordDir("secrets").remove(info.Name))
}
