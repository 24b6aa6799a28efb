package core

import (
	"godel.dev/godel/pkg/api"
)

// MaxQueuedSize bounds the requests in one team's queue, since every service holds them in memory.
// Long commands and variables are in the log, and do not count.
const MaxQueuedSize = 8 * api.MiB

func requestSize(spawn *api.Spawn) api.Size {
	encoded, _ := api.Marshal(spawn)
	return api.Size(len(encoded))
}

// checkQueue refuses one more sandbox in a full queue. before is how many the same request has added.
func (s *step) checkQueue(team string, before int, spawn *api.Spawn) error {
	switch {
	case len(s.queues[team])+before >= MaxQueued:
		return api.Errorf(api.CodeExhausted, "the team may have %d sandboxes queued; try again when some have started", MaxQueued)
	case s.queuedSize[team]+api.Size(before+1)*requestSize(spawn) > MaxQueuedSize:
		return api.Errorf(api.CodeExhausted, "the team's queued requests may have %s in all; try again when some have started", MaxQueuedSize)
	}
	return nil
}
