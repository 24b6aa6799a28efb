package eventlog_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/events"
)

func TestAPayloadIsItsTeamsAlone(t *testing.T) {
	bus := bustest.Start(t).Services()
	other := appendFacts(t, bus, fact("red", "a", "1"))
	stored := control.Payload{Team: "red", Command: []string{"echo", "long"}}
	entry, err := bus.StorePayload(t.Context(), cell, events.Meta{ID: "2", Source: "/test"}, stored)
	require.NoError(t, err)

	read, err := bus.Payload(t.Context(), "red", entry)
	require.NoError(t, err)
	assert.Equal(t, stored, read)
	for team, wrong := range map[string]uint64{"blue": entry, "red": other, "green": entry + 1} {
		_, err := bus.Payload(t.Context(), team, wrong)
		assert.ErrorContains(t, err, fmt.Sprint("entry ", wrong))
	}
}

func TestAReaderGetsEntriesOfAnySizeInOrder(t *testing.T) {
	bus, random := bustest.Start(t).Services(), rand.New(rand.NewPCG(1, 2))
	var ids []string
	for index := range 200 {
		size := map[int]int{0: 300 << 10, 1: 1500 << 10}[random.IntN(30)]
		ids = append(ids, fmt.Sprint(index))
		appendFacts(t, bus, fact("red", strings.Repeat("x", size/2), ids[index]))
	}
	assert.Equal(t, ids, replayIDs(t, bus, eventlog.LogSubjects, 0))
}
