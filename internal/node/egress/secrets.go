package egress

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

// Placeholder is what a sandbox has instead of a secret. It is no secret itself, and stays the same
// over versions, restarts and forks. Its ending keeps one from being the start of another.
func Placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("godel-secret-%s-%x", name, sum[:6])
}

// addSecrets replaces placeholders in header. It returns nil if no secret may go to target.
func (f *forwarder) addSecrets(header http.Header, scheme string, target netrule.Target) (*exchange, error) {
	known, err := f.setHeaders(header, scheme, target)
	if err != nil {
		return nil, err
	}
	var pairs []string
	sent := known != nil
	for _, bound := range f.sandbox.policy.Load().bound(target) {
		placeholder := Placeholder(bound.name)
		used := mentions(header, placeholder)
		if scheme != "https" && !bound.plainHTTP {
			if used {
				f.tell(fmt.Sprintf("the secret %s was not added to a request to %s, because it may only travel over HTTPS unless it is set with --plain-http", bound.name, target))
			}
			continue
		}
		value, err := f.sandbox.secret(bound.name)
		if err != nil && used {
			return nil, api.Errorf(api.CodeUnavailable, "the secret %s cannot be used: %v", bound.name, err)
		}
		known = append(known, mask.Secret{Value: value, Replacement: placeholder})
		if used {
			sent, pairs = true, append(pairs, placeholder, string(value))
			f.sandbox.decisions.add(api.NetworkDecision{Allowed: true, Host: target.Host(), Port: target.Port, Secret: bound.name})
		}
	}
	if known == nil {
		return nil, nil
	}
	replacer := strings.NewReplacer(pairs...)
	for name, values := range header {
		for index, original := range values {
			values[index] = replacer.Replace(original)
			if scheme, plain, encoding := decodeValue(name, original); replacer.Replace(plain) != plain {
				encoded := encoding.EncodeToString([]byte(replacer.Replace(plain)))
				values[index] = scheme + encoded
				known = append(known, mask.Secret{Value: []byte(encoded), Replacement: original[len(scheme):]})
			}
		}
	}
	return &exchange{echoes: mask.New(known...), sent: sent}, nil
}

func (s *Sandbox) secret(name string) ([]byte, error) {
	if s.hooks.Secret == nil {
		return nil, errors.New("this node has no secrets")
	}
	value, err := s.hooks.Secret(name)
	if value = bytes.TrimSpace(value); err == nil && !httpguts.ValidHeaderFieldValue(string(value)) {
		return nil, errors.New("its value cannot go in a header")
	}
	return value, err
}

// decodeValue reads the base64 of Basic credentials or of gRPC's binary metadata. For any other
// value, plain is empty.
func decodeValue(name, value string) (scheme, plain string, encoding *base64.Encoding) {
	const basic = "Basic "
	switch {
	case len(value) >= len(basic) && strings.EqualFold(value[:len(basic)], basic):
		scheme, value, encoding = value[:len(basic)], value[len(basic):], base64.StdEncoding
	case isBinaryMetadata(name):
		value, encoding = strings.TrimRight(value, "="), base64.RawStdEncoding
	default:
		return "", "", nil
	}
	decoded, err := encoding.DecodeString(value)
	if err != nil {
		return "", "", nil
	}
	return scheme, string(decoded), encoding
}

func mentions(header http.Header, placeholder string) bool {
	for name, values := range header {
		for _, value := range values {
			if _, plain, _ := decodeValue(name, value); strings.Contains(value, placeholder) || strings.Contains(plain, placeholder) {
				return true
			}
		}
	}
	return false
}
