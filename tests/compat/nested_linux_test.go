package compat

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (s *stack) containersFollowTheNetworkRules(t *testing.T) {
	serve := func(text string) (port int) {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, text) }))
		t.Cleanup(server.Close)
		return server.Listener.Addr().(*net.TCPAddr).Port
	}
	allowed, other := serve("allowed"), serve("other")
	printed, err := s.tryScript(t, "nested/network", testerID, "--template", template, "--nested",
		fmt.Sprint("--allow=localhost:", allowed), fmt.Sprint("--env=ALLOWED=", allowed), fmt.Sprint("--env=OTHER=", other))
	require.NoError(t, err)
	assert.Equal(t, "allowed\nrefused", printed)
}

// The guest opens id maps for newuidmap, and must do so for no ordinary user.
func (s *stack) onlyRootMapsOtherIDs(t *testing.T) {
	printed, err := s.tryScript(t, "nested/ids", testerID, "--template", template, "--nested")
	require.NoError(t, err)
	assert.Equal(t, "PermissionError: [Errno 1] Operation not permitted\nnot one of its subordinate ids\n0 1000 1 1 20000 10", printed)
}
