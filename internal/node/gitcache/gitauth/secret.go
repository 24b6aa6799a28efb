// Package gitauth lets git log in to one server with one secret, and with none of the credentials
// of the user who runs it. A token travels in the environment and a key stays in this process, so
// neither is in a file or in a process's arguments.
package gitauth

import (
	"cmp"
	"crypto"
	"encoding/base64"
	"errors"
	"strings"
	"unicode"

	"golang.org/x/crypto/ssh"
)

// defaultUser is what GitHub wants with an app's token. With their other access tokens, GitHub
// and GitLab take any name.
const defaultUser = "x-access-token"

// Secret is a private key or a token.
type Secret struct {
	key         crypto.PrivateKey
	user, token string
}

// ParseSecret reads a private key, a token or USER:TOKEN. Its errors never quote the value, and
// continue a sentence that begins with the secret's name.
func ParseSecret(value []byte) (*Secret, error) {
	text := strings.TrimSpace(strings.ReplaceAll(string(value), "\r\n", "\n"))
	if strings.Contains(text, "-----BEGIN ") {
		return parseKey(text)
	}
	if _, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text)); err == nil {
		return nil, errors.New("is a public key: store the private one")
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		return nil, errors.New("is neither a private key in PEM or OpenSSH format nor a token on one line")
	}
	secret := &Secret{token: text}
	if user, token, found := strings.Cut(text, ":"); found {
		secret = &Secret{user: user, token: token}
	}
	if secret.token == "" {
		return nil, errors.New("holds no token")
	}
	return secret, nil
}

func parseKey(text string) (*Secret, error) {
	key, err := ssh.ParseRawPrivateKey([]byte(text + "\n"))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked || strings.Contains(text, "BEGIN ENCRYPTED PRIVATE KEY") {
		return nil, errors.New("is a key with a passphrase: store a copy without one, which `ssh-keygen -p` makes")
	}
	if err != nil {
		return nil, errors.New("is not a whole Ed25519, ECDSA or RSA private key in PEM or OpenSSH format")
	}
	return &Secret{key: key}, nil
}

// Suits returns an error, worded as ParseSecret's are, if the secret is of the wrong kind.
func (s *Secret) Suits(server Server) error {
	switch {
	case s.key != nil && server.Scheme != "ssh":
		return errors.New("is an SSH key, which needs a URL such as git@HOST:PATH or ssh://git@HOST/PATH")
	case s.key == nil && server.Scheme != "https" && server.Scheme != "http":
		return errors.New("is a token, which needs a URL such as https://HOST/PATH")
	}
	return nil
}

// Forms returns the texts in which a server could repeat the secret. It never learns a key.
func (s *Secret) Forms(server Server) []string {
	if s.key != nil {
		return nil
	}
	return []string{base64.StdEncoding.EncodeToString([]byte(s.userAt(server) + ":" + s.token)), s.token}
}

func (s *Secret) userAt(server Server) string { return cmp.Or(server.User, s.user, defaultUser) }
