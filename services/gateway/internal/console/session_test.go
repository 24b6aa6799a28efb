package console

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// What was handed out before an upgrade must still work after it.
func TestTicketsAndSessionsKeepTheirForm(t *testing.T) {
	var s Server
	s.Key = "key"
	require.Equal(t, "e30.QUuFlx4Hh17XsGtzt0YHhcQE9UA", s.signer(ticket).Sign("e30"))
	require.Equal(t, "e30.avwsKcnLOiRBHjeauDr_mhAIpI0", s.signer(session).Sign("e30"))
}
