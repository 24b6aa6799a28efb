package vault

import (
	"time"

	"godel.dev/godel/pkg/api"
)

// memoryKeyName is a name that no secret can have.
const memoryKeyName = ".memory"

// MemoryKey returns the key to a team's saved memory, which is made when it is first needed. It is
// kept as a secret is, so a rotation does not have to touch the snapshots.
func (v *Vault) MemoryKey(team string) (key string, err error) {
	err = v.locked(func() error {
		stored, err := v.readAny(team, memoryKeyName)
		if err != nil {
			return err
		}
		keys, err := v.keysForWriting()
		if err != nil {
			return err
		}
		if len(stored.Versions) > 0 {
			value, err := keys.open(team, memoryKeyName, stored.Versions[0])
			key = string(value)
			return err
		}
		if key, err = NewStreamKey(); err != nil {
			return err
		}
		version, err := keys.seal(team, api.Secret{Name: memoryKeyName, Version: 1, CreatedAt: time.Now().UTC()}, []byte(key))
		if err != nil {
			return err
		}
		return v.write(team, memoryKeyName, &record{Format: format, Last: 1, Versions: []encrypted{version}})
	})
	return key, err
}
