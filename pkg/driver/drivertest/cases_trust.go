package drivertest

import (
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func programsTrustTheNode(t *T) {
	t.SkipUnless(t.isConfined(), "a network of its own")
	server := httptest.NewTLSServer(http.HandlerFunc(hello))
	t.Cleanup(server.Close)
	host := "localhost:" + portOf(server.URL)
	bound, given := t.setSecret("bound-value", &api.SecretBinding{Hosts: []string{host}}), t.setSecret("given-value", nil)
	id := t.Spawn(api.Spawn{Allow: []string{host}, Secret: []string{bound, given}})
	assert.Equal(t, "755 700 755 644 644 644 644", strings.Join(strings.Fields(t.Sh(id,
		`cd /dev/shm/godel; stat -c %a . secrets public "$SSL_CERT_FILE" public/cacerts public/chromium-policy.json public/nssdb/cert9.db`)), " "),
		"every user reads the certificates, and no other user the secrets")
	assert.Contains(t, t.Sh(id, "cat ~/.pki/nssdb/pkcs11.txt"), "/dev/shm/godel/public/nssdb")

	// The node does not trust this server, and says so under a certificate that curl accepts.
	t.RequireProgram(id, "curl", "curl")
	answer := t.Sh(id, `curl -sS -w '%{http_version} %{http_code}' "$1"`, "https://host.godel.internal:"+portOf(server.URL))
	assert.Regexp(t, `godel: .*certificate.*\n2 502$`, answer)

	t.SkipUnless(t.Node.Capabilities.Snapshots, "snapshots")
	// Both forms of the authority's certificate: with its name, and a line of its PEM.
	line := t.Sh(id, `sed -n 3p "$NODE_EXTRA_CA_CERTS"`)
	copied := t.Spawn(api.Spawn{From: t.snapshot(id).ID, FilesOnly: true, Allow: []string{host}})
	assert.Empty(t, t.Sh(copied, `grep -rlsF -e "Godel egress" -e "$1" /dev/shm ~ /tmp || true; echo "$SSL_CERT_FILE$JAVA_TOOL_OPTIONS"`, line))
}
