package node

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPingsShareTheirWakeUpsAndKeepTheirInterval(t *testing.T) {
	start, wakeUps := time.Unix(1_800_000_000, 0), map[time.Time]bool{}
	for guest := range time.Duration(1000) {
		answered := start.Add(guest * pingInterval / 1000)
		wait := untilNextPing(answered)
		require.LessOrEqual(t, wait, pingInterval)
		require.Greater(t, wait, pingInterval-time.Second)
		wakeUps[answered.Add(wait)] = true
	}
	require.Len(t, wakeUps, 50)
}
