package egress

import (
	"encoding/pem"
	"os"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/guestwire"
)

// The files of TrustFiles, below guestwire.PrivateDir.
const (
	// bundleFile is for programs that take it in place of the system's roots, and extraFile for
	// those that add it to their own.
	bundleFile = "ca-bundle.pem"
	extraFile  = "ca-extra.pem"
)

// Environment points a sandbox's programs at the proxy, for all but the sandbox's own loopback.
func Environment() map[string]string {
	const proxy = "http://" + guestwire.ProxyAddress
	env := map[string]string{}
	for name, value := range map[string]string{"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,.localhost,127.0.0.1,::1,0.0.0.0,sandbox"} {
		env[name], env[strings.ToLower(name)] = value, value
	}
	return env
}

// TrustEnvironment points programs at the TrustFiles, which must then be there.
func TrustEnvironment() map[string]string {
	env := map[string]string{"NODE_EXTRA_CA_CERTS": path.Join(guestwire.PrivateDir, extraFile)}
	for _, name := range []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE",
		"DENO_CERT", "NIX_SSL_CERT_FILE", "CONDA_SSL_VERIFY",
	} {
		env[name] = path.Join(guestwire.PrivateDir, bundleFile)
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
	return map[string][]byte{extraFile: extra, bundleFile: slices.Concat(p.systemRoots(), extra)}, nil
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
