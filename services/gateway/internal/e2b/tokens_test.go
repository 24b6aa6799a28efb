package e2b

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// What was handed out before an upgrade must still work after it.
func TestAnAccessTokenKeepsItsForm(t *testing.T) {
	var s Server
	s.Key = "key"
	require.Equal(t, "sb-1.tk-1.2bf9e83d483e37d38ef1fda4fd3ce6b549d57af3", s.mint(forEnvd, "sb-1", "tk-1"))
}
