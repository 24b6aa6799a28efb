package gitauth

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/ssh"
)

func TestParseServer(t *testing.T) {
	for address, want := range map[string]Server{
		"https://Example.com/a.git":    {"https", "example.com", 443, ""},
		"http://me%40work@[::1]:81/a":  {"http", "::1", 81, "me@work"},
		"ssh://git@example.com:2222/a": {"ssh", "example.com", 2222, "git"},
		"git://example.com/a":          {"git", "example.com", 9418, ""},
		"git@example.com:22/a@b:c":     {"ssh", "example.com", 22, "git"},
		"example.com:a@b:c":            {"ssh", "example.com", 22, ""},
		"a@b@example.com:c":            {"ssh", "example.com", 22, "a@b"},
		"git@[::1]:a":                  {"ssh", "::1", 22, "git"},
		"[git@example.com:2222]:a":     {"ssh", "example.com", 2222, "git"},
	} {
		server, err := ParseServer(address)
		require.NoError(t, err, address)
		assert.Equal(t, want, server, address)
	}
	for _, address := range []string{"/a", "https://*.example.com/a", "https://example.com:65536/a", "https://a%0Ab@example.com/a", "a,b:c", "a b:c"} {
		_, err := ParseServer(address)
		assert.Error(t, err, address)
	}
}

func TestParseSecret(t *testing.T) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	private := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	secret, err := ParseSecret(private)
	require.NoError(t, err)
	assert.True(t, key.Equal(secret.key))

	secret, err = ParseSecret([]byte("me:to:ken\r\n"))
	require.NoError(t, err)
	assert.Equal(t, &Secret{user: "me", token: "to:ken"}, secret)

	locked, err := ssh.MarshalPrivateKeyWithPassphrase(key, "", []byte("phrase"))
	require.NoError(t, err)
	public, err := ssh.NewPublicKey(&key.PublicKey)
	require.NoError(t, err)
	for value, cause := range map[string]string{
		string(pem.EncodeToMemory(locked)):       "passphrase",
		"-----BEGIN ENCRYPTED PRIVATE KEY-----":  "passphrase",
		string(ssh.MarshalAuthorizedKey(public)): "public key",
		string(private[:100]):                    "not a whole",
		"one\ntwo":                               "one line",
		"me:":                                    "no token",
		"\n":                                     "no token",
	} {
		_, err := ParseSecret([]byte(value))
		assert.ErrorContains(t, err, cause)
	}
}
