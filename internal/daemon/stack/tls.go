package stack

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
)

// identity is how a process proves itself and checks the others. The zero value has no certificate
// and trusts the system's roots.
type identity struct {
	certificate *tls.Certificate
	roots       *x509.CertPool
	// caFile is what clients must be told to trust, if their system's roots will not do.
	caFile string
}

func loadIdentity(config Config) (identity, error) {
	id := identity{caFile: config.TLSCA}
	if config.TLSCA != "" {
		content, err := os.ReadFile(config.TLSCA)
		if err != nil {
			return id, fmt.Errorf("--tls-ca: %w", err)
		}
		if id.roots = x509.NewCertPool(); !id.roots.AppendCertsFromPEM(content) {
			return id, fmt.Errorf("--tls-ca: %s holds no PEM certificate", config.TLSCA)
		}
	}
	if config.TLSCert == "" {
		return id, nil
	}
	certificate, err := tls.LoadX509KeyPair(config.TLSCert, config.TLSKey)
	if err != nil {
		return id, fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	id.certificate = &certificate
	if id.roots == nil {
		if id.roots, err = x509.SystemCertPool(); err != nil {
			return id, fmt.Errorf("reading the system's roots, for lack of --tls-ca: %w", err)
		}
		if !id.vouchedFor() {
			id.caFile = config.TLSCert
		}
	}
	// Services that share a certificate know each other, whoever signed it.
	id.roots.AddCert(certificate.Leaf)
	return id, nil
}

func (id identity) vouchedFor() bool {
	chain := x509.NewCertPool()
	for _, encoded := range id.certificate.Certificate[1:] {
		if link, err := x509.ParseCertificate(encoded); err == nil {
			chain.AddCert(link)
		}
	}
	_, err := id.certificate.Leaf.Verify(x509.VerifyOptions{Roots: id.roots, Intermediates: chain})
	return err == nil
}

// serving is the configuration of a listener that others know as host. It fails for a certificate
// that they would refuse, such as one for another name or one that has expired.
func (id identity) serving(host string) (*tls.Config, error) {
	if _, err := id.certificate.Leaf.Verify(x509.VerifyOptions{Roots: id.roots, DNSName: host}); err != nil {
		return nil, fmt.Errorf("--tls-cert is no good for %s: %w; get one that is, or set --advertise to a name that it covers", host, err)
	}
	return &tls.Config{Certificates: []tls.Certificate{*id.certificate}}, nil
}

func (id identity) dialing() *tls.Config { return &tls.Config{RootCAs: id.roots} }

func (id identity) certificatePEM() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: id.certificate.Leaf.Raw}))
}
