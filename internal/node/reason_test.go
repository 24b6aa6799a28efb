package node

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestAGuestCannotChooseWhyItsSandboxEnded(t *testing.T) {
	for _, claimed := range []api.Reason{"", api.ReasonLost, api.ReasonSaveFailed, api.ReasonNoBudget, "anything"} {
		assert.Equal(t, api.ReasonFinished, endReason(api.Exit{Reason: claimed}), claimed)
	}
	assert.Equal(t, api.ReasonTimeout, endReason(api.Exit{Reason: api.ReasonTimeout}))
}
