package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
)

// CopyCipher encrypts the copies of a team's values that are kept with its sandboxes. Those are in the
// sandboxes' memory too, so its key is derived from the MemoryKey. It chooses its own nonces.
func (v *Vault) CopyCipher(team string) (cipher.AEAD, error) {
	memoryKey, err := v.MemoryKey(team)
	if err != nil {
		return nil, err
	}
	key, err := hkdf.Key(sha256.New, []byte(memoryKey), nil, "copies/v1", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
