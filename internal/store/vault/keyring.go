package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"godel.dev/godel/pkg/api"
)

var errUnknownKey = errors.New("this keyring lacks its key: copy the current keyring here")

// keyring has its keys oldest first.
type keyring struct {
	Format int `json:"format"`
	// Current is the key that encrypts. A newer one is still on its way to other hosts.
	Current string `json:"current"`
	Keys    []key  `json:"keys"`
}

type key struct {
	ID       string `json:"id"`
	Material []byte `json:"material"`
}

func readKeyring(path string) (*keyring, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("the secrets cannot be opened without their keyring: %w", err)
	}
	var keys keyring
	if json.Unmarshal(content, &keys) != nil || keys.Format != format || len(keys.Keys) == 0 {
		return nil, fmt.Errorf("the keyring %s is damaged, or has another format than %d", path, format)
	}
	return &keys, nil
}

func (k *keyring) add() string {
	added := key{ID: rand.Text()[:12], Material: make([]byte, 32)}
	_, _ = rand.Read(added.Material)
	k.Keys = append(k.Keys, added)
	return added.ID
}

func (k *keyring) cipher(id string) (cipher.AEAD, error) {
	index := slices.IndexFunc(k.Keys, func(held key) bool { return held.ID == id })
	if index < 0 {
		return nil, errUnknownKey
	}
	block, err := aes.NewCipher(k.Keys[index].Material)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// boundTo has the hosts too, so that whoever can write the folder cannot have a value sent elsewhere.
func boundTo(team, name string, secret api.Secret) []byte {
	return fmt.Appendf(nil, "godel secret %d %q %q %d %q %t", format, team, name, secret.Version, secret.Hosts, secret.PlainHTTP)
}

func (k *keyring) seal(team string, secret api.Secret, value []byte) (encrypted, error) {
	aead, err := k.cipher(k.Current)
	if err != nil {
		return encrypted{}, err
	}
	return encrypted{secret, k.Current, aead.Seal(nil, nil, value, boundTo(team, secret.Name, secret))}, nil
}

func (k *keyring) open(team, name string, version encrypted) (value []byte, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("version %d of team %s's secret %s cannot be decrypted: %w", version.Version, team, name, err)
		}
	}()
	aead, err := k.cipher(version.Key)
	if err != nil {
		return nil, err
	}
	value, err = aead.Open(nil, nil, version.Ciphertext, boundTo(team, name, version.Secret))
	if err != nil {
		return nil, err
	}
	if version.Name != name {
		return nil, errors.New("its name was changed")
	}
	return value, nil
}
