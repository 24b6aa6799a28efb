package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestAVolumeIsChargedAtItsSizeFromItsFirstUse(t *testing.T) {
	h, volume := newHistory(t, "2026-03-10"), api.Volume{ID: "vol-1", Team: "red", Size: api.GiB}
	h.price(api.Price{Backend: "vm", GiBMonth: 30 * api.Dollar})
	aDayAfter := func(fact events.Type[api.Volume]) api.Money {
		decide(h, fact, volume.Team, volume.ID, volume)
		h.pass(24 * time.Hour)
		return h.total()
	}
	assert.Zero(t, aDayAfter(events.VolumeConfigured))
	volume.Node, volume.Backend = "n", "vm"
	assert.Equal(t, api.Dollar, aDayAfter(events.VolumeConfigured))
	volume.Size *= 3
	assert.Equal(t, 4*api.Dollar, aDayAfter(events.VolumeConfigured))
	assert.Equal(t, 4*api.Dollar, aDayAfter(events.VolumeRemoved))
	assert.Equal(t, map[string]api.Money{"red": 4 * api.Dollar}, h.costs("team"))
}
