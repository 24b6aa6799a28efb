package stack

import (
	"net"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/home"
)

// A stack forks while it starts, and each child has its sockets for a moment.
func TestListeningBesideForksNeverFails(t *testing.T) {
	s := &Stack{Config: Config{Home: home.Home(t.TempDir())}}
	require.NoError(t, os.Mkdir(s.Home.Path("run"), 0o700))
	var forking sync.WaitGroup
	t.Cleanup(forking.Wait)
	for range 4 {
		forking.Go(func() {
			for t.Context().Err() == nil {
				assert.NoError(t, exec.Command("true").Run())
			}
		})
	}
	for range 100 {
		listener, url, err := s.listen("gateway", "--listen", "")
		require.NoError(t, err)
		assert.Equal(t, "http://"+listener.Addr().(*net.TCPAddr).String(), url)
		require.NoError(t, listener.Close())
	}
}
