package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/wire/netrule"
)

const (
	// authorityFile has the certificate and its key, in PEM.
	authorityFile = "egress-ca.pem"

	day           = 24 * time.Hour
	authorityLife = 20 * 365 * day
	leafLife      = 30 * day
	// backdating allows for a guest whose clock stood still in a snapshot.
	backdating = 30 * day
	maxLeaves  = 1024
)

// lazyAuthority is the node's certificate authority. Only its sandboxes trust it.
type lazyAuthority struct {
	dir string

	lock   sync.Mutex
	own    *tls.Certificate
	leaves map[string]*tls.Certificate
}

// certificate returns the authority's own, in PEM.
func (a *lazyAuthority) certificate() ([]byte, error) {
	a.lock.Lock()
	defer a.lock.Unlock()
	if err := a.load(); err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.own.Certificate[0]}), nil
}

func (a *lazyAuthority) load() error {
	if a.own != nil {
		return nil
	}
	path := filepath.Join(a.dir, authorityFile)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		content, err = createAuthority(path)
	}
	if err != nil {
		return fmt.Errorf("the proxy has no certificate authority: %w", err)
	}
	own, err := tls.X509KeyPair(content, content)
	if err != nil {
		return fmt.Errorf("%s is damaged; if it is removed, sandboxes that start later get a new one: %w", path, err)
	}
	a.own = &own
	return nil
}

func createAuthority(path string) ([]byte, error) {
	own, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Godel egress " + rand.Text()[:8]},
		IsCA:    true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, authorityLife, nil)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(own.PrivateKey)
	if err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return nil, err
	}
	content := slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: own.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}),
	)
	return content, durable.WriteFile(path, content)
}

// certify returns a certificate for the host that was dialled, whatever name the client then asks for.
func (a *lazyAuthority) certify(target netrule.Target) (*tls.Certificate, error) {
	a.lock.Lock()
	defer a.lock.Unlock()
	if leaf := a.leaves[target.Host()]; leaf != nil && time.Until(leaf.Leaf.NotAfter) > day {
		return leaf, nil
	}
	if err := a.load(); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"Godel egress"}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if target.Name != "" {
		template.DNSNames = []string{target.Name}
	} else if template.IPAddresses = []net.IP{target.Address.AsSlice()}; target.Address.IsLoopback() {
		template.DNSNames = []string{"localhost", netrule.HostLoopback}
	}
	leaf, err := issue(template, leafLife, a.own)
	if err != nil {
		return nil, err
	}
	if a.leaves == nil || len(a.leaves) >= maxLeaves {
		a.leaves = map[string]*tls.Certificate{}
	}
	a.leaves[target.Host()] = leaf
	return leaf, nil
}

// issue signs with the new key itself if issuer is nil.
func issue(template *x509.Certificate, life time.Duration, issuer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore, template.NotAfter, template.BasicConstraintsValid = time.Now().Add(-backdating), time.Now().Add(life), true
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key, Leaf: template}, nil
}
