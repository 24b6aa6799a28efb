package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// machine is a network namespace with one address. It has no name and no link to the host's own,
// and goes with its last process.
type machine struct {
	t       *testing.T
	address string
	pid     int
}

func newMachine(t *testing.T, address string) *machine {
	t.Helper()
	hosttest.Require(t, runtime.GOOS == "linux" && exec.Command("unshare", "--net", "true").Run() == nil, "network namespaces", "run as root on Linux")
	hosttest.RequireProgram(t, "ip", "iproute2")
	hosttest.RequireProgram(t, "nsenter", "util-linux")
	command := exec.Command("unshare", "--net", "sh", "-c", "echo inside; exec cat")
	// The pipe closes even if the test is killed.
	_, err := command.StdinPipe()
	require.NoError(t, err)
	start(t, command).says("inside")
	m := &machine{t, address, command.Process.Pid}
	m.ip("link", "set", "lo", "up")
	return m
}

func (m *machine) launcher() []string {
	return []string{"nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", m.pid), "--"}
}

func (m *machine) ip(args ...string) {
	m.t.Helper()
	words := append(append(m.launcher(), "ip"), args...)
	start(m.t, exec.Command(words[0], words[1:]...)).succeed()
}

// neighbour is a new machine with a cable to this one alone.
func (m *machine) neighbour(address string) *machine {
	m.t.Helper()
	other := newMachine(m.t, address)
	cable := fmt.Sprint("to", other.pid)
	m.ip("link", "add", "name", cable, "type", "veth", "peer", "name", cable, "netns", fmt.Sprint(other.pid))
	for near, far := range map[*machine]*machine{m: other, other: m} {
		near.ip("address", "add", near.address, "peer", far.address, "dev", cable)
		near.ip("link", "set", cable, "up")
	}
	return other
}

// stack is a home of its own on the machine.
func (m *machine) stack() *stack {
	s := newStack(m.t)
	s.launcher = m.launcher()
	return s
}

// credential is a certificate and its key, in memory and as PEM files.
type credential struct {
	certificate       *x509.Certificate
	key               *ecdsa.PrivateKey
	certFile, keyFile string
}

func newAuthority(t *testing.T, name string) credential {
	return sign(t, nil, &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotAfter: time.Now().Add(24 * time.Hour),
	})
}

// certify makes a server's certificate, which signs itself if there is no authority.
func certify(t *testing.T, authority *credential, address string, validFor time.Duration) credential {
	return sign(t, authority, &x509.Certificate{
		Subject: pkix.Name{CommonName: address}, IPAddresses: []net.IP{net.ParseIP(address)}, NotAfter: time.Now().Add(validFor),
	})
}

func sign(t *testing.T, authority *credential, template *x509.Certificate) credential {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	if template.NotBefore = time.Now().Add(-48 * time.Hour); authority == nil {
		authority = &credential{certificate: template, key: key}
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, authority.certificate, key.Public(), authority.key)
	require.NoError(t, err)
	certificate, err := x509.ParseCertificate(encoded)
	require.NoError(t, err)
	encodedKey, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	dir := t.TempDir()
	made := credential{certificate, key, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	require.NoError(t, os.WriteFile(made.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: encoded}), 0o600))
	require.NoError(t, os.WriteFile(made.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encodedKey}), 0o600))
	return made
}

func (c credential) variables() []string {
	return []string{"GODEL_TLS_CERT=" + c.certFile, "GODEL_TLS_KEY=" + c.keyFile}
}
