package node

import (
	"bytes"
	"context"
	"fmt"
	"path"
	"slices"
	"sync/atomic"

	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// givenSecret is the version of a secret that a sandbox started with, and how it got it.
type givenSecret struct {
	api.Secret
	Delivery api.Delivery `json:"delivery"`
	// Copy is the encrypted value of one that is inside the sandbox. It stays masked after the secret is removed.
	Copy []byte `json:"copy,omitempty"`
}

// secrets gives a sandbox its secrets, and keeps their values out of what is stored about it.
type secrets struct {
	spec    *spec
	vault   *vault.Vault
	journal journal
	record  *recordFile
	// mask is nil if no secret's value is inside the sandbox.
	mask atomic.Pointer[mask.Set]
	// masked is what mask was made of, and incomplete says that it lacks a value.
	masked     atomic.Pointer[[]mask.Secret]
	incomplete atomic.Bool
}

// choose settles how each secret goes in. One that is bound to hosts goes in no other way.
func (s *secrets) choose() (given []givenSecret, err error) {
	for _, entry := range s.spec.Request.Secret {
		name, delivery := api.SplitSecret(entry)
		secret, err := s.vault.Describe(s.spec.Team, name, vault.Latest)
		if err != nil {
			return nil, err
		}
		switch bound := len(secret.Hosts) > 0; {
		case bound && (delivery == "" || delivery == api.AsPlaceholder):
			delivery = api.AsPlaceholder
		case bound:
			return nil, api.FieldErrorf(api.CodeForbidden, "secret", "%s is bound to hosts, so its value never enters a sandbox; leave out :%s", name, delivery)
		case delivery == api.AsPlaceholder:
			return nil, api.Invalidf("secret", "%s is bound to no host; set it again with --host", name)
		case delivery == "":
			delivery = api.AsFile
		}
		chosen := givenSecret{Secret: secret, Delivery: delivery}
		if delivery != api.AsPlaceholder {
			if chosen.Copy, err = s.copyOf(secret); err != nil {
				return nil, err
			}
		}
		given = append(given, chosen)
	}
	return given, nil
}

func (s *secrets) copyOf(secret api.Secret) ([]byte, error) {
	_, value, err := s.vault.Get(s.spec.Team, secret.Name, secret.Version)
	if err != nil {
		return nil, err
	}
	copies, err := s.vault.CopyCipher(s.spec.Team)
	if err != nil {
		return nil, err
	}
	return copies.Seal(nil, nil, value, []byte(secret.Name)), nil
}

// valueOf asks the vault about a secret whose record has no copy.
func (s *secrets) valueOf(secret givenSecret) ([]byte, error) {
	if secret.Copy == nil {
		_, value, err := s.vault.Get(s.spec.Team, secret.Name, secret.Version)
		return value, err
	}
	copies, err := s.vault.CopyCipher(s.spec.Team)
	if err != nil {
		return nil, err
	}
	return copies.Open(nil, nil, secret.Copy, []byte(secret.Name))
}

// deliver puts each secret into a new guest, or into the variables that it is about to get.
func (s *secrets) deliver(ctx context.Context, guest *guestclient.Client, given []givenSecret, env map[string]string) error {
	for _, secret := range given {
		if secret.Delivery == api.AsPlaceholder {
			env[secret.Name] = egress.Placeholder(secret.Name)
			s.logUse(secret.Secret, string(secret.Delivery))
			continue
		}
		value, err := s.valueOf(secret)
		switch {
		case err != nil:
		case secret.Delivery == api.AsFile:
			env[secret.Name+"_FILE"], err = guest.WritePrivate(ctx, path.Join("secrets", secret.Name), value)
		case bytes.IndexByte(value, 0) >= 0:
			err = api.Invalidf("secret", "%s holds a NUL byte, which no variable can; deliver it as a file", secret.Name)
		default:
			env[secret.Name] = string(value)
		}
		if err != nil {
			return err
		}
		s.logUse(secret.Secret, string(secret.Delivery))
	}
	return nil
}

func (s *secrets) logUse(secret api.Secret, as string) {
	s.journal.addFact(events.SecretUsed.New(s.spec.factMeta(), api.SecretUse{Name: secret.Name, Version: secret.Version, As: as}))
}

// loadMask prepares to keep the values that are inside the sandbox out of its output and its facts.
func (s *secrets) loadMask(given []givenSecret) {
	var masked []mask.Secret
	for _, secret := range given {
		if value, err := s.valueOf(secret); err != nil {
			s.spec.logger().Warn("a secret is no longer masked in a sandbox's output", "secret", secret.Name, "error", err)
			s.incomplete.Store(true)
		} else {
			// The name of a host is logged in lower case.
			masked = append(masked, mask.Secret{Value: value, Replacement: "***"}, mask.Secret{Value: bytes.ToLower(value), Replacement: "***"})
		}
	}
	if len(masked) > 0 {
		s.masked.Store(&masked)
		s.mask.Store(mask.New(masked...))
	}
}

func (s *secrets) values() []mask.Secret {
	if masked := s.masked.Load(); masked != nil {
		return *masked
	}
	return nil
}

func (s *secrets) redact(text string) string {
	if set := s.mask.Load(); set != nil {
		return set.String(text)
	}
	return text
}

func (s *secrets) redactAll(words []string) []string {
	words = slices.Clone(words)
	for index, word := range words {
		words[index] = s.redact(word)
	}
	return words
}

// latest is any of the team's secrets, as it is now.
func (s *secrets) latest(name string) (api.Secret, []byte, error) {
	return s.vault.Get(s.spec.Team, name, vault.Latest)
}

// boundValue is the newest value, unless that was meant for other hosts than the proxy is sending to.
func (s *secrets) boundValue(name string) ([]byte, error) {
	newest, value, err := s.latest(name)
	if err != nil {
		return nil, err
	}
	for _, given := range s.record.get().Secrets {
		stillBound := !slices.ContainsFunc(given.Hosts, func(host string) bool { return !slices.Contains(newest.Hosts, host) })
		if given.Name == name && stillBound && (newest.PlainHTTP || !given.PlainHTTP) {
			return value, nil
		}
	}
	return nil, api.Errorf(api.CodeConflict, "the secret %s is bound to other hosts than when the sandbox started; start a new one", name)
}

// repoSource is the repository, with the secret that opens it as that is now.
func (s *secrets) repoSource() (gitcache.Source, error) {
	request := &s.spec.Request
	source := gitcache.Source{Team: s.spec.Team, Repo: request.Repo, Ref: request.Ref, Access: s.spec.Access}
	if request.RepoSecret == "" {
		return source, nil
	}
	secret, value, err := s.latest(request.RepoSecret)
	if err != nil {
		return source, fmt.Errorf("repo_secret: %w", err)
	}
	s.logUse(secret, "repository")
	// A secret with no hosts is bound to none, and the cache then says so.
	hosts, _ := netrule.ParseBinding("repo_secret", secret.Hosts)
	source.Credential = &gitcache.Credential{Name: secret.Name, Value: value, Allows: func(host string, port uint16, encrypted bool) bool {
		target, err := netrule.ParseTarget(host, port)
		_, bound := hosts.Match(target)
		return err == nil && bound && (encrypted || secret.PlainHTTP)
	}}
	return source, nil
}
