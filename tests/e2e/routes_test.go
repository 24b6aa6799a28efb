package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// promisedRoutes are such as "GET /v1/sandboxes/{}". `make generate` adds each new one.
func promisedRoutes(t *testing.T) []string {
	baseline, err := os.ReadFile("../../internal/testkit/contract/testdata/routes.txt")
	require.NoError(t, err)
	return strings.Split(strings.TrimSpace(string(baseline)), "\n")
}

func TestEveryRouteChecksItsCaller(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	operator, viewer := s.gateway(), s.as("--role", "viewer").gateway()
	nobody := endpoint{t: t, url: operator.url}
	for _, route := range promisedRoutes(t) {
		method, path, _ := strings.Cut(strings.ReplaceAll(route, "{}", "x"), " ")
		assert.Equal(t, 401, nobody.call(method, path, "{}").status, route)
		assert.Equal(t, 403, operator.call(method, path, "{}", "Sec-Fetch-Site", "same-site").status, route)
		assert.Equal(t, 403, operator.call(method, path, "{}", "Origin", "http://elsewhere.example").status, route)
		if method != "GET" && !strings.HasPrefix(path, "/v1/tokens") {
			assert.Equal(t, 403, viewer.call(method, path, "{}").status, route)
		}
	}
}

func TestWhatASandboxWroteIsNeverServedAsAPage(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	const page = "<html><body>written inside</body></html>"
	id := s.spawn("--", "sh", "-c", `echo "$0" | tee index.html; `+forever, page)
	await(t, "the page", func() bool { return strings.Contains(s.godel("logs", id), page) })
	s.sh(id, "until [ -s index.html ]; do sleep 0.02; done")
	gateway := s.gateway()
	for _, path := range []string{"/file?path=index.html", "/tree?path=index.html", "/logs", "/diff"} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, gateway.url+"/v1/sandboxes/"+id+path, nil)
		require.NoError(t, err)
		request.Header, request.Close = http.Header{"Authorization": {gateway.authorization}, "Accept": {"text/html"}}, true
		answer, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, answer.Body.Close())
		assert.Equal(t, 200, answer.StatusCode, path)
		assert.Equal(t, "application/octet-stream", answer.Header.Get("Content-Type"), path)
		assert.Equal(t, "nosniff", answer.Header.Get("X-Content-Type-Options"), path)
	}
}
