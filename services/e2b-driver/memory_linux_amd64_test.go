package e2b

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
	microvm "godel.dev/godel/services/microvm-driver"
)

// Only a stand-in whose sandboxes are VMs has snapshots with processes, as E2B has.
func TestE2BsOwnSnapshots(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	vmtest.Require(t)
	s := newStandIn(t, microvm.Config{Kernel: vmtest.Kernel, Monitor: vmtest.Monitor, Exclude: vmtest.Exclude(), Probe: time.Minute}.Open)
	s.Memory = true
	drivertest.RunExtra(t, drivertest.Options{Isolation: api.IsolationVM, Prepare: s.prepare, Sweep: account{s.direct}.sweep, Extra: []drivertest.Case{{
		Name: "AForkHasTheProcessesAndAnIdentityOfItsOwn", Run: func(t *drivertest.T) {
			parent := t.Spawn(api.Spawn{Resources: api.Resources{Memory: 256 * api.MiB}})
			t.Sh(parent, "sleep 1000 >/dev/null & echo $! > pid")
			children, err := t.Client.Fork(t.Context(), parent, api.Fork{}, client.ForkOptions{})
			require.NoError(t, err)
			for _, id := range []string{children[0].ID, parent} {
				assert.Equal(t, id, t.Sh(id, "kill $(cat pid); echo $GODEL_SANDBOX_ID"))
			}
		},
	}}})
}
