// Package signed makes and checks the gateway's stateless tokens, which have the form payload.signature.
package signed

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"strings"

	"godel.dev/godel/internal/wire/httpapi"
)

// Signer signs one kind of token with HMAC-SHA256.
type Signer struct {
	Key string
	// Purpose is signed with the payload, so that a token of one kind is not valid as another.
	Purpose string
	// Hex writes the signature in hexadecimal instead of base64url.
	Hex bool
}

const signatureSize = 20

// Sign returns the token for a payload. It is the same each time.
func (s Signer) Sign(payload string) string {
	mac := hmac.New(sha256.New, []byte(s.Key))
	mac.Write([]byte(s.Purpose + "/" + payload))
	signature := mac.Sum(nil)[:signatureSize]
	if s.Hex {
		return payload + "." + hex.EncodeToString(signature)
	}
	return payload + "." + base64.RawURLEncoding.EncodeToString(signature)
}

// Verify returns a token's payload, and whether Sign made the token.
func (s Signer) Verify(token string) (payload string, valid bool) {
	payload = token[:max(strings.LastIndexByte(token, '.'), 0)]
	return payload, httpapi.SameToken(token, s.Sign(payload))
}

// SignJSON returns a token that carries claims, which anyone can read.
func (s Signer) SignJSON(claims any) (string, error) {
	encoded, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	return s.Sign(base64.RawURLEncoding.EncodeToString(encoded)), nil
}

// VerifyJSON reports whether SignJSON made the token, and if so reads its claims.
func (s Signer) VerifyJSON(token string, claims any) bool {
	payload, valid := s.Verify(token)
	if !valid {
		return false
	}
	encoded, err := base64.RawURLEncoding.DecodeString(payload)
	return err == nil && json.Unmarshal(encoded, claims) == nil
}
