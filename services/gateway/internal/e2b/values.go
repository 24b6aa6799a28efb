package e2b

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"strings"

	"godel.dev/godel/internal/state/catalog"
)

// valueName names the value of an ENV step, which is kept out of the build's commands since those are in
// facts. The build gets it as a variable that no sandbox inherits. The name is the same for the same value,
// so that a build which is repeated is still cached.
func (c *call) valueName(value string) string {
	return catalog.SetupPrefix + c.digest(forVariable, c.team()+"/"+value)
}

// valueCipher has a key for each team and name, and so for each value. That is why its nonce can be fixed.
func (s *Server) valueCipher(team, name string) (_ cipher.AEAD, nonce []byte, err error) {
	key := sha256.Sum256([]byte(s.signerFor(forValue).Sign(team + "/" + name)))
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, nil, err
	}
	aead, err := cipher.NewGCM(block)
	return aead, make([]byte, 12), err
}

// keepValues gives defaults the values that its commands name, from those it has inherited and from these, encrypted.
func (c *call) keepValues(defaults *templateDefaults, values map[string]string) error {
	kept := map[string]string{}
	maps.Copy(kept, defaults.Values)
	for name, value := range values {
		aead, nonce, err := c.valueCipher(c.team(), name)
		if err != nil {
			return err
		}
		kept[name] = base64.RawStdEncoding.EncodeToString(aead.Seal(nil, nonce, []byte(value), nil))
	}
	maps.DeleteFunc(kept, func(name, _ string) bool { return !strings.Contains(defaults.Start+defaults.Ready, name) })
	defaults.Values = kept
	return nil
}

// startValues returns the variables that a sandbox's start and ready commands need.
func (s *Server) startValues(of *sandbox) (map[string]string, error) {
	values := map[string]string{}
	for name, encoded := range of.note.Values {
		aead, nonce, err := s.valueCipher(of.Team, name)
		if err != nil {
			return nil, err
		}
		value, err := base64.RawStdEncoding.DecodeString(encoded)
		if err == nil {
			value, err = aead.Open(nil, nonce, value, nil)
		}
		if err != nil {
			return nil, fmt.Errorf("the template's variables cannot be read; build it again: %w", err)
		}
		values[name] = string(value)
	}
	return values, nil
}
