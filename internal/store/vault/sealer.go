package vault

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// Sealer encrypts the values that the log must hold but no reader may see, such as a sandbox's variables.
// Each team has a key of its own, derived from the Sealer's.
//
// The same value under the same team and name always gives the same text, so the scheduler can tell
// that a recipe is unchanged without reading it.
type Sealer struct {
	keys *keyring
	path string
}

// NewSealer returns a Sealer that encrypts with material. The file at path remembers every earlier
// material, so that what those encrypted still opens.
func NewSealer(path string, material []byte) (*Sealer, error) {
	keys, err := readKeyring(path)
	if errors.Is(err, fs.ErrNotExist) {
		keys, err = &keyring{Format: format}, nil
	}
	if err != nil {
		return nil, err
	}
	keys.Current = hex.EncodeToString(sum(material, "id")[:4])
	if !slices.ContainsFunc(keys.Keys, func(held key) bool { return held.ID == keys.Current }) {
		keys.Keys = append(keys.Keys, key{ID: keys.Current, Material: material})
		err = writeJSON(path, keys)
	}
	return &Sealer{keys, path}, err
}

func sum(key []byte, parts ...string) []byte {
	mac := hmac.New(sha256.New, key)
	for _, part := range parts {
		fmt.Fprintf(mac, "%d:%s", len(part), part)
	}
	return mac.Sum(nil)
}

// teamKey returns nil for a key that the Sealer lacks.
func (s *Sealer) teamKey(id, team string) []byte {
	index := slices.IndexFunc(s.keys.Keys, func(held key) bool { return held.ID == id })
	if index < 0 {
		return nil
	}
	return sum(s.keys.Keys[index].Material, "team", team)
}

func cipherOf(teamKey []byte) cipher.AEAD {
	// Neither fails for a key of 32 bytes.
	block, _ := aes.NewCipher(sum(teamKey, "cipher"))
	aead, _ := cipher.NewGCM(block)
	return aead
}

// Seal returns the key's id, a dot, and the nonce and the ciphertext in base64.
func (s *Sealer) Seal(team, name, value string) string {
	teamKey := s.teamKey(s.keys.Current, team)
	aead := cipherOf(teamKey)
	nonce := sum(teamKey, "nonce", name, value)[:aead.NonceSize()]
	return s.keys.Current + "." + base64.RawURLEncoding.EncodeToString(aead.Seal(slices.Clone(nonce), nonce, []byte(value), []byte(name)))
}

// Open returns the value that Seal was given for that team and name.
func (s *Sealer) Open(team, name, sealed string) (string, error) {
	id, encoded, _ := strings.Cut(sealed, ".")
	teamKey := s.teamKey(id, team)
	if teamKey == nil {
		return "", fmt.Errorf("the value of %s was encrypted while Godel had another secret; replace %s with that file of a host which ran then, and restart godeld", name, s.path)
	}
	aead := cipherOf(teamKey)
	content, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(content) < aead.NonceSize() {
		return "", fmt.Errorf("the encrypted value of %s is damaged", name)
	}
	value, err := aead.Open(nil, content[:aead.NonceSize()], content[aead.NonceSize():], []byte(name))
	if err != nil {
		return "", fmt.Errorf("the value of %s cannot be decrypted: %w", name, err)
	}
	return string(value), nil
}
