package vault_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/api"
)

type fixture struct {
	*vault.Vault
	t            *testing.T
	dir, keyring string
}

func open(t *testing.T) *fixture {
	f := &fixture{t: t, dir: filepath.Join(t.TempDir(), "secrets"), keyring: filepath.Join(t.TempDir(), "keys", "keyring")}
	var err error
	f.Vault, err = vault.Open(f.dir, f.keyring)
	require.NoError(t, err)
	return f
}

func (f *fixture) set(team, value string, hosts ...string) int {
	secret, err := f.Set(team, "KEY", []byte(value), api.SecretBinding{Hosts: hosts})
	assert.NoError(f.t, err)
	return secret.Version
}

func (f *fixture) get(team, name string, version int) string {
	_, value, err := f.Get(team, name, version)
	if err != nil {
		return err.Error()
	}
	return string(value)
}

func (f *fixture) read(path string) []byte {
	content, err := os.ReadFile(path)
	require.NoError(f.t, err)
	return content
}

func (f *fixture) write(path string, content []byte) {
	require.NoError(f.t, os.WriteFile(path, content, 0o600))
}

func TestVersions(t *testing.T) {
	f := open(t)
	assert.Contains(t, f.get("a", "KEY", vault.Latest), "godel secret set KEY")
	for version := 1; version <= vault.KeptVersions+1; version++ {
		assert.Equal(t, version, f.set("a", fmt.Sprint("value ", version), "example.com"))
	}
	f.set("b", "\x00\xff")
	assert.Equal(t, "value 11", f.get("a", "KEY", vault.Latest))
	assert.Equal(t, "value 2", f.get("a", "KEY", 2))
	assert.Contains(t, f.get("a", "KEY", 1), "versions 2 to 11")
	assert.Equal(t, "\x00\xff", f.get("b", "KEY", vault.Latest))
	listed, err := f.List("a")
	require.NoError(t, err)
	described, err := f.Describe("a", "KEY", vault.Latest)
	require.NoError(t, err)
	assert.Equal(t, []api.Secret{described}, listed)
	assert.Equal(t, []string{"example.com"}, described.Hosts)

	require.NoError(t, f.Remove("a", "KEY"))
	assert.True(t, api.HasCode(f.Remove("a", "KEY"), api.CodeNotFound))
	listed, err = f.List("a")
	require.NoError(t, err)
	assert.Empty(t, listed)
	assert.Equal(t, 12, f.set("a", "again"))
}

func TestBadInput(t *testing.T) {
	f := open(t)
	for why, c := range map[string]struct{ team, name, value, host string }{
		"team":       {"../a", "KEY", "value", "example.com"},
		"name":       {"a", "../KEY", "value", "example.com"},
		"is empty":   {"a", "KEY", "", "example.com"},
		"limit":      {"a", "KEY", string(make([]byte, api.MaxSecretSize+1)), "example.com"},
		"line break": {"a", "KEY", "two\nlines", "example.com"},
		"hosts":      {"a", "KEY", "value", "internet"},
	} {
		_, err := f.Set(c.team, c.name, []byte(c.value), api.SecretBinding{Hosts: []string{c.host}})
		assert.ErrorContains(t, err, why)
	}
	_, err := vault.Open(f.dir, filepath.Join(f.dir, "keyring"))
	assert.ErrorContains(t, err, "outside")
}

func TestCiphertextIsBoundToItsPlace(t *testing.T) {
	f := open(t)
	const value = "the planted value"
	f.set("a", value, "example.com")
	f.set("b", "another")
	path := filepath.Join(f.dir, "a", "KEY.json")
	content := f.read(path)
	assert.NotContains(t, string(content), value)
	assert.NotContains(t, string(content), base64.RawStdEncoding.EncodeToString([]byte(value))[:20])
	for _, private := range []string{path, f.keyring, f.dir} {
		info, err := os.Stat(private)
		require.NoError(t, err)
		assert.Zero(t, info.Mode()&0o077, private)
	}

	f.write(filepath.Join(f.dir, "b", "KEY.json"), content)
	assert.Contains(t, f.get("b", "KEY", 1), "cannot be decrypted")
	f.write(filepath.Join(f.dir, "a", "OTHER.json"), bytes.ReplaceAll(content, []byte(`"KEY"`), []byte(`"OTHER"`)))
	assert.Contains(t, f.get("a", "OTHER", 1), "cannot be decrypted")
	f.write(path, bytes.ReplaceAll(content, []byte(`"version":1`), []byte(`"version":2`)))
	assert.Contains(t, f.get("a", "KEY", 2), "cannot be decrypted")
	f.write(path, bytes.ReplaceAll(content, []byte("example.com"), []byte("example.org")))
	assert.Contains(t, f.get("a", "KEY", 1), "cannot be decrypted")
}

func TestALostKeyringIsNotReplaced(t *testing.T) {
	f := open(t)
	f.set("a", "value")
	require.NoError(t, os.Remove(f.keyring))
	_, err := f.Set("a", "OTHER", []byte("value"), api.SecretBinding{})
	assert.ErrorContains(t, err, "without their keyring")
	assert.NoFileExists(t, f.keyring)
}

func TestInterruptedRotationLosesNothing(t *testing.T) {
	f := open(t)
	f.set("a", "first")
	f.set("a", "second")
	f.set("b", "third")
	original := f.read(f.keyring)
	require.NoError(t, f.StageKey())
	staged := f.read(f.keyring)
	readable := func() {
		assert.Equal(t, []string{"first", "second", "third"}, []string{f.get("a", "KEY", 1), f.get("a", "KEY", 2), f.get("b", "KEY", 1)})
	}

	// A damaged file stops the rotation between the two teams.
	obstacle := filepath.Join(f.dir, "b", "BROKEN.json")
	f.write(obstacle, []byte("{"))
	_, err := f.Rotate()
	require.ErrorContains(t, err, obstacle)
	readable()
	require.NoError(t, os.Remove(obstacle))
	count, err := f.Rotate()
	require.NoError(t, err)
	assert.Equal(t, 2, count)
	readable()
	assert.Equal(t, 1, bytes.Count(f.read(f.keyring), []byte("material")))

	f.write(f.keyring, staged)
	readable()
	f.write(f.keyring, original)
	assert.Contains(t, f.get("a", "KEY", 1), "lacks its key")
}

func TestWritersAndReadersDuringRotation(t *testing.T) {
	f := open(t)
	f.set("a", "value")
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			f.set("a", "value")
			assert.Equal(t, "value", f.get("a", "KEY", 1))
		})
	}
	_, err := f.Rotate()
	group.Wait()
	require.NoError(t, err)
	assert.Equal(t, 10, f.set("a", "value"))
}

func TestTheMemoryKeyIsHiddenAndOutlivesARotation(t *testing.T) {
	f := open(t)
	key, err := f.MemoryKey("a")
	require.NoError(t, err)
	rotated, err := f.Rotate()
	require.NoError(t, err)
	again, err := f.MemoryKey("a")
	require.NoError(t, err)
	other, err := f.MemoryKey("b")
	require.NoError(t, err)
	listed, err := f.List("a")
	require.NoError(t, err)
	assert.Equal(t, key, again)
	assert.NotEqual(t, key, other)
	assert.Zero(t, rotated+len(listed))
	assert.Contains(t, f.get("a", ".memory", vault.Latest), "a secret's name")
	assert.NotContains(t, string(f.read(filepath.Join(f.dir, "a", ".memory.json"))), key)
}
