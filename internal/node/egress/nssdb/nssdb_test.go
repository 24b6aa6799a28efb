package nssdb_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/egress/nssdb"
	"godel.dev/godel/internal/testkit/hosttest"
)

func authority(t *testing.T, name string) *x509.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	parsed, err := x509.ParseCertificate(signed)
	require.NoError(t, err)
	return parsed
}

func TestSQLiteAndNSSReadIt(t *testing.T) {
	hosttest.RequireProgram(t, "sqlite3", "sqlite3")
	hosttest.RequireProgram(t, "certutil", "libnss3-tools")
	run := func(command ...string) string {
		output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	// The last takes several pages.
	for _, count := range []int{0, 1, 300} {
		authorities := []*x509.Certificate{authority(t, strings.Repeat("too long for a page ", 2000))}
		for index := range count {
			authorities = append(authorities, authority(t, fmt.Sprint("company ", index)))
		}
		dir, user := t.TempDir(), t.TempDir()
		run("certutil", "-N", "--empty-password", "-d", "sql:"+user)
		module := "library=libsoftokn3.so\nname=test\nparameters=configdir='sql:" + dir + "' tokenDescription='test' flags=readOnly,noKeyDB\n\n"
		require.NoError(t, os.WriteFile(filepath.Join(user, "pkcs11.txt"), []byte(module), 0o600))
		file := filepath.Join(dir, nssdb.FileName)
		require.NoError(t, os.WriteFile(file, nssdb.Encode(authorities), 0o600))
		assert.Equal(t, fmt.Sprintf("ok\n%d\n", 2*count), run("sqlite3", file, "PRAGMA integrity_check; SELECT count(*) FROM nssPublic"))
		listed := run("certutil", "-L", "-h", "all", "-d", "sql:"+user)
		assert.Equal(t, count, strings.Count(listed, " C,,"), "%.500s", listed)
	}
}
