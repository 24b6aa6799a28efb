//go:build linux

package kubetest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"time"
)

const kubeconfig = `{apiVersion: v1, kind: Config, current-context: test, contexts: [{name: test, context: {cluster: test, user: test}}],
  clusters: [{name: test, cluster: {server: %q, certificate-authority: ca.pem}}],
  users: [{name: test, user: {client-certificate: %s.pem, client-key: key.pem}}]}`

// writeCredentials uses one key for all, since nothing outside the test can reach the cluster.
func (c *Cluster) writeCredentials() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	write := func(name, kind string, content []byte, failed error) {
		err = errors.Join(err, failed, os.WriteFile(c.path(name+".pem"), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600))
	}
	encoded, failed := x509.MarshalECPrivateKey(key)
	write("key", "EC PRIVATE KEY", encoded, failed)
	from, to := time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test cluster"}, NotBefore: from, NotAfter: to, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	encoded, failed = x509.CreateCertificate(rand.Reader, authority, authority, key.Public(), key)
	write("ca", "CERTIFICATE", encoded, failed)
	for name, subject := range map[string]pkix.Name{
		"admin": {Organization: []string{"system:masters"}, CommonName: "admin"},
		"node":  {Organization: []string{"system:nodes"}, CommonName: "system:node:" + NodeName},
	} {
		encoded, failed = x509.CreateCertificate(rand.Reader, &x509.Certificate{
			Subject: subject, NotBefore: from, NotAfter: to, IPAddresses: []net.IP{net.ParseIP(NodeIP), net.IPv4(10, 96, 0, 1)},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		}, authority, key.Public(), key)
		write(name, "CERTIFICATE", encoded, errors.Join(failed, os.WriteFile(c.path(name+".conf"), fmt.Appendf(nil, kubeconfig, server, name), 0o600)))
	}
	return err
}
