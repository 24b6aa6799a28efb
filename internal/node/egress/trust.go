package egress

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"os"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/node/egress/nssdb"
	"godel.dev/godel/internal/wire/guestwire"
)

// TrustEnvironment points programs at the TrustFiles, which must then be there.
func TrustEnvironment() map[string]string {
	env := map[string]string{"NODE_EXTRA_CA_CERTS": guestwire.ExtraFile}
	for _, name := range []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
		"DENO_CERT", "NIX_SSL_CERT_FILE", "CONDA_SSL_VERIFY", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	} {
		env[name] = guestwire.BundleFile
	}
	return env
}

// NeedsTrust reports whether a sandbox with this policy meets certificates that the system does not trust.
func (p *Proxy) NeedsTrust(policy Policy) bool {
	return len(policy.Secrets)+len(policy.Headers) > 0 || (len(p.config.ExtraCAs) > 0 && len(policy.Allow) > 0)
}

// TrustFiles returns the certificates that a sandbox is to trust, by their names below guestwire.PrivateDir.
func (p *Proxy) TrustFiles() (map[string][]byte, error) {
	own, err := p.authority.certificate()
	if err != nil {
		return nil, err
	}
	extra := slices.Concat(own, onlyCertificates(p.config.ExtraCAs))
	var authorities []*x509.Certificate
	var policy struct{ CACertificates [][]byte }
	for block, rest := pem.Decode(extra); block != nil; block, rest = pem.Decode(rest) {
		// The proxy does not trust one that cannot be parsed either.
		if authority, err := x509.ParseCertificate(block.Bytes); err == nil {
			authorities, policy.CACertificates = append(authorities, authority), append(policy.CACertificates, authority.Raw)
		}
	}
	policyJSON, err := json.Marshal(policy)
	name := func(file string) string { return strings.TrimPrefix(file, guestwire.PrivateDir+"/") }
	return map[string][]byte{
		name(guestwire.ExtraFile):                         extra,
		name(guestwire.BundleFile):                        slices.Concat(p.systemRoots(), extra),
		name(guestwire.BrowserPolicyFile):                 policyJSON,
		name(path.Join(guestwire.NSSDir, nssdb.FileName)): nssdb.Encode(authorities),
	}, err
}

// onlyCertificates keeps a key that shares a file with them out of the sandbox.
func onlyCertificates(content []byte) (kept []byte) {
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			kept = append(kept, pem.EncodeToMemory(block)...)
		}
	}
	return kept
}

func readSystemRoots() []byte {
	for _, file := range []string{
		os.Getenv("SSL_CERT_FILE"), "/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	} {
		if content, err := os.ReadFile(file); err == nil {
			return onlyCertificates(content)
		}
	}
	return nil
}
