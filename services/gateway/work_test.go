package gateway

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestBlobsAreKeptAsLongAsTheirSandbox(t *testing.T) {
	now := time.Now()
	old := now.Add(-10 * api.Retention)
	ended := func(work *api.Work) *api.Sandbox { return &api.Sandbox{State: api.Stopped, EndedAt: old, Work: work} }
	assert.True(t, keepsBlobs(ended(&api.Work{Changed: true}), old, now), "unpulled")
	assert.True(t, keepsBlobs(ended(&api.Work{Omissions: api.Omissions{LeftOut: []api.LeftOut{{}}}}), old, now), "left out")
	assert.True(t, keepsBlobs(ended(&api.Work{Changed: true, KeptUntil: now.Add(time.Hour)}), old, now), "lately pulled")
	assert.True(t, keepsBlobs(&api.Sandbox{State: api.Running}, old, now), "restarted")
	assert.True(t, keepsBlobs(nil, now.Add(-time.Hour), now), "unknown and new")
	assert.False(t, keepsBlobs(ended(&api.Work{Changed: true, KeptUntil: now.Add(-time.Hour)}), old, now), "expired")
	assert.False(t, keepsBlobs(ended(nil), old, now), "ephemeral")
	assert.False(t, keepsBlobs(nil, old, now), "unknown and old")
}
