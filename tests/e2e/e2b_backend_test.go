package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestE2BIsABackendInTheChain(t *testing.T) {
	t.Parallel()
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "isolation process", "see `godel doctor`")
	theirs := upStack(t).access()
	target, err := url.Parse(theirs["E2B_SANDBOX_URL"])
	require.NoError(t, err)
	var refusal atomic.Int32
	proxy := httputil.NewSingleHostReverseProxy(target)
	cloud := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status := int(refusal.Load()); status != 0 {
			w.Header().Set("Should-Retry", "false")
			w.WriteHeader(status)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(cloud.Close)
	s := newStack(t).with("GODEL_E2B_API_KEY=" + theirs["E2B_API_KEY"])
	s.godel("up", "--", "--e2b-api-url", cloud.URL+"/e2b", "--e2b-sandbox-url", cloud.URL, "--e2b-memory=false", "--e2b-plan", "pro")

	id := s.spawn()
	assert.Equal(t, "there\n", s.sh(id, "echo there"))
	assert.Equal(t, []any{"e2b", api.IsolationVM}, []any{s.get(id).Backend, s.get(id).Isolation})
	s.godel("rm", "--grace", "0", id)
	row := parse[[]api.UsageRow](t, s.godel("usage", "--by", "backend", "--json"))[0]
	require.Positive(t, row.CPUSeconds)
	assert.InDelta(t, row.CPUSeconds*14_000+row.GiBSeconds*4_500, float64(row.ComputeCost), 100, "billionths of a dollar, at E2B's rates")

	refusal.Store(http.StatusUnauthorized)
	assert.Contains(t, s.try("spawn").stderr, "--e2b-api-key")
	refusal.Store(http.StatusServiceUnavailable)
	assert.Equal(t, "worktree", s.get(s.spawn()).Backend)
}
