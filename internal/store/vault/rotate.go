package vault

import (
	"errors"
	"io/fs"
)

// keysForWriting makes the keyring of an empty vault. For any other, a missing keyring is a fault
// that a new one would hide.
func (v *Vault) keysForWriting() (*keyring, error) {
	keys, missing := readKeyring(v.keyring)
	if !errors.Is(missing, fs.ErrNotExist) {
		return keys, missing
	}
	if err := v.each(func(string, string, *record) error { return missing }); err != nil {
		return nil, err
	}
	keys = &keyring{Format: format}
	keys.Current = keys.add()
	return keys, writeJSON(v.keyring, keys)
}

// StageKey adds the key that the next Rotate will change to. Where hosts have copies of the
// keyring, copy it to all of them in between, and once more after Rotate.
func (v *Vault) StageKey() error {
	return v.locked(func() error {
		_, err := v.stage()
		return err
	})
}

func (v *Vault) stage() (*keyring, error) {
	keys, err := v.keysForWriting()
	if err != nil || keys.Keys[len(keys.Keys)-1].ID != keys.Current {
		return keys, err
	}
	keys.add()
	return keys, writeJSON(v.keyring, keys)
}

// Rotate encrypts every secret with a new key, drops the old keys, and returns how many secrets
// there are. If it is interrupted all stay readable, and the next Rotate goes on with the same key.
func (v *Vault) Rotate() (count int, err error) {
	err = v.locked(func() error {
		keys, err := v.stage()
		if err != nil {
			return err
		}
		newest := keys.Keys[len(keys.Keys)-1]
		keys.Current = newest.ID
		if err := v.each(func(team, name string, stored *record) error {
			if name != memoryKeyName {
				count++
			}
			return v.rewrap(keys, team, name, stored)
		}); err != nil {
			return err
		}
		keys.Keys = []key{newest}
		return writeJSON(v.keyring, keys)
	})
	return count, err
}

func (v *Vault) rewrap(keys *keyring, team, name string, stored *record) error {
	for index, version := range stored.Versions {
		value, err := keys.open(team, name, version)
		if err != nil {
			return err
		}
		if stored.Versions[index], err = keys.seal(team, version.Secret, value); err != nil {
			return err
		}
	}
	return v.write(team, name, stored)
}
