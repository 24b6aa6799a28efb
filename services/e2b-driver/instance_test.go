package e2b

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnInstanceWithNoStateMayBeBound(t *testing.T) {
	d := &e2b{instances: map[string]*instance{}, life: t.Context()}
	for name, c := range map[string]struct {
		stored state
		bound  bool
	}{"pooled": {state{Version: stateVersion}, false}, "bound": {state{Version: stateVersion, Bound: true}, true}, "lost": {state{}, true}} {
		d.register(name, c.stored)
		status, err := d.Inspect(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, c.bound, status.Bound, name)
	}
	assert.NoError(t, d.Kill(t.Context(), "lost"))
}
