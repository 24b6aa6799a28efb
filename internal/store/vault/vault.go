// Package vault keeps teams' secrets, encrypted, in a folder that gateways and nodes share.
//
// The keys are in a file elsewhere, so a copy of the folder alone is worthless. Writers take turns
// by a lock in the folder, and replace whole files. Readers take no lock and keep nothing, so they
// see each change at once.
package vault

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

const (
	// KeptVersions is how many of a secret's newest versions can be read.
	KeptVersions = 10
	// Latest asks Get for the newest version.
	Latest = 0

	format = 1
	suffix = ".json"
)

// Vault is a folder of secrets and the keyring that opens them.
type Vault struct{ dir, keyring string }

// record is one secret's file. Removing the secret leaves Last, so that no number is used twice.
type record struct {
	Format   int         `json:"format"`
	Last     int         `json:"last"`
	Versions []encrypted `json:"versions,omitempty"`
}

type encrypted struct {
	api.Secret
	Key        string `json:"key"`
	Ciphertext []byte `json:"ciphertext"`
}

// Open touches no file. The first Set makes the folder and the keyring.
func Open(dir, keyring string) (*Vault, error) {
	dir, dirErr := filepath.Abs(dir)
	keyring, keyringErr := filepath.Abs(keyring)
	if strings.HasPrefix(keyring, dir+string(filepath.Separator)) {
		return nil, fmt.Errorf("the keyring %s must be kept outside %s, the folder that it protects", keyring, dir)
	}
	return &Vault{dir, keyring}, errors.Join(dirErr, keyringErr)
}

// Set stores a new version.
func (v *Vault) Set(team, name string, value []byte, binding api.SecretBinding) (api.Secret, error) {
	if err := checkValue(value, binding); err != nil {
		return api.Secret{}, err
	}
	secret := api.Secret{Name: name, SecretBinding: binding, CreatedAt: time.Now().UTC()}
	err := v.change(team, name, func(stored *record) error {
		if len(stored.Versions) == 0 {
			if err := v.checkRoom(team); err != nil {
				return err
			}
		}
		keys, err := v.keysForWriting()
		if err != nil {
			return err
		}
		stored.Last++
		secret.Version = stored.Last
		version, err := keys.seal(team, secret, value)
		stored.Versions = append(stored.Versions[max(0, len(stored.Versions)+1-KeptVersions):], version)
		return err
	})
	return secret, err
}

func checkValue(value []byte, binding api.SecretBinding) error {
	text := strings.TrimSpace(string(value))
	isPrivateKey := strings.Contains(text, "PRIVATE KEY-----")
	switch {
	case len(value) == 0:
		return api.Invalidf("value", "is empty")
	case api.Size(len(value)) > api.MaxSecretSize:
		return api.FieldErrorf(api.CodeTooLarge, "value", "has %d bytes, and the limit is %d", len(value), int64(api.MaxSecretSize))
	case binding.PlainHTTP && len(binding.Hosts) == 0:
		return api.Invalidf("plain_http", "needs hosts")
	case len(binding.Hosts) > 0 && !isPrivateKey && strings.ContainsFunc(text, func(letter rune) bool { return letter < ' ' || letter == 0x7f }):
		return api.Invalidf("value", "has a line break or a control character, so it cannot go in a header, and is no private key: leave out the hosts, and give it as a file")
	}
	_, err := netrule.ParseBinding("hosts", binding.Hosts)
	return err
}

func (v *Vault) checkRoom(team string) error {
	secrets, err := v.List(team)
	if len(secrets) >= api.MaxSecrets {
		return api.Errorf(api.CodeOverQuota, "team %s has %d secrets, which is the limit: remove one", team, len(secrets))
	}
	return err
}

// Remove deletes every version.
func (v *Vault) Remove(team, name string) error {
	return v.change(team, name, func(stored *record) error {
		if len(stored.Versions) == 0 {
			return api.Errorf(api.CodeNotFound, "team %s has no secret %s", team, name)
		}
		stored.Versions = nil
		return nil
	})
}

// Get returns a version with its value.
func (v *Vault) Get(team, name string, version int) (api.Secret, []byte, error) {
	secret, value, err := v.get(team, name, version)
	if errors.Is(err, errUnknownKey) {
		// A rotation may have come between reading the secret and reading the keyring.
		return v.get(team, name, version)
	}
	return secret, value, err
}

func (v *Vault) get(team, name string, version int) (api.Secret, []byte, error) {
	found, err := v.find(team, name, version)
	if err != nil {
		return api.Secret{}, nil, err
	}
	keys, err := readKeyring(v.keyring)
	if err != nil {
		return api.Secret{}, nil, err
	}
	value, err := keys.open(team, name, found)
	return found.Secret, value, err
}

// Describe is Get without the value. It needs no keyring.
func (v *Vault) Describe(team, name string, version int) (api.Secret, error) {
	found, err := v.find(team, name, version)
	return found.Secret, err
}

func (v *Vault) find(team, name string, version int) (encrypted, error) {
	stored, err := v.read(team, name)
	switch {
	case err != nil:
		return encrypted{}, err
	case len(stored.Versions) == 0:
		return encrypted{}, notFound(team, name)
	case version == Latest:
		version = stored.Last
	}
	index := slices.IndexFunc(stored.Versions, func(kept encrypted) bool { return kept.Version == version })
	if index < 0 {
		return encrypted{}, api.Errorf(api.CodeNotFound, "secret %s has versions %d to %d, and not %d", name, stored.Versions[0].Version, stored.Last, version)
	}
	return stored.Versions[index], nil
}

// List describes the newest version of each of a team's secrets.
func (v *Vault) List(team string) ([]api.Secret, error) {
	secrets := []api.Secret{}
	err := v.eachOf(team, func(name string, stored *record) error {
		if name != memoryKeyName {
			secrets = append(secrets, stored.Versions[len(stored.Versions)-1].Secret)
		}
		return nil
	})
	return secrets, err
}

func notFound(team, name string) error {
	return api.Errorf(api.CodeNotFound, "team %s has no secret %s: store one with `godel secret set %[2]s`", team, name)
}

func checkTeam(team string) error {
	if !api.IsName(team) {
		return api.Invalidf("team", "%.100q is not a team's name", team)
	}
	return nil
}

func (v *Vault) path(team, name string) string { return filepath.Join(v.dir, team, name+suffix) }

func (v *Vault) read(team, name string) (*record, error) {
	if err := api.ValidateSecretName("name", name); err != nil {
		return nil, err
	}
	return v.readAny(team, name)
}

func (v *Vault) readAny(team, name string) (*record, error) {
	if err := checkTeam(team); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(v.path(team, name))
	if errors.Is(err, fs.ErrNotExist) {
		return &record{Format: format}, nil
	}
	if err != nil {
		return nil, err
	}
	var stored record
	if json.Unmarshal(content, &stored) != nil || stored.Format != format {
		return nil, fmt.Errorf("%s is damaged, or has another format than %d", v.path(team, name), format)
	}
	return &stored, nil
}

func (v *Vault) write(team, name string, stored *record) error {
	return writeJSON(v.path(team, name), stored)
}

func writeJSON(path string, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return durable.WriteFile(path, content)
}

// makeDir returns when the folder's name is on disk.
func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(makeDir(filepath.Dir(dir)), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

func (v *Vault) change(team, name string, edit func(*record) error) error {
	return v.locked(func() error {
		stored, err := v.read(team, name)
		if err != nil {
			return err
		}
		if err := edit(stored); err != nil {
			return err
		}
		return v.write(team, name, stored)
	})
}

func (v *Vault) locked(work func() error) error {
	if err := makeDir(v.dir); err != nil {
		return err
	}
	lock, err := os.OpenFile(filepath.Join(v.dir, ".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	// Closing is not enough while a child that is being started shares the descriptor.
	defer func() { _ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN) }()
	return work()
}

// eachOf visits a team's secrets, but for the removed ones.
func (v *Vault) eachOf(team string, visit func(name string, stored *record) error) error {
	if err := checkTeam(team); err != nil {
		return err
	}
	entries, err := os.ReadDir(filepath.Join(v.dir, team))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), suffix)
		if !isRecord {
			continue
		}
		stored, err := v.readAny(team, name)
		if err != nil {
			return err
		}
		if len(stored.Versions) > 0 {
			if err := visit(name, stored); err != nil {
				return err
			}
		}
	}
	return nil
}

func (v *Vault) each(visit func(team, name string, stored *record) error) error {
	entries, err := os.ReadDir(v.dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		team := entry.Name()
		if !api.IsName(team) {
			continue
		}
		if err := v.eachOf(team, func(name string, stored *record) error { return visit(team, name, stored) }); err != nil {
			return err
		}
	}
	return nil
}
