package core

import (
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
)

// These bound one team's queue, since every service holds it in memory. Long commands, variables and tasks
// are in the log, and do not count. Tasks have bounds of their own, so that a batch never fills the queue for a spawn.
const (
	MaxQueuedSize      = 8 * api.MiB
	MaxQueuedTasks     = 25_000
	MaxQueuedTasksSize = 64 * api.MiB
)

// queuePart is the tasks of a team's queue, or the rest of it.
type queuePart struct {
	team  string
	tasks bool
}

type queueSize struct {
	count int
	bytes api.Size
}

func partOf(sandbox *placement.Workload) queuePart {
	return queuePart{sandbox.View.Team, sandbox.Attempts.Lap > 0}
}

func requestSize(spawn *api.Spawn) api.Size {
	encoded, _ := api.Marshal(spawn)
	return api.Size(len(encoded))
}

// countQueued adds a sandbox to the size of its queue, or with -1 takes it off.
func (s *State) countQueued(sandbox *placement.Workload, count int) {
	part := partOf(sandbox)
	size := s.queuedSize[part]
	if s.queuedSize[part] = (queueSize{size.count + count, size.bytes + api.Size(count)*requestSize(sandbox.Request)}); size.count+count == 0 {
		delete(s.queuedSize, part)
	}
}

// checkQueue refuses one more sandbox in a full queue. before is how many the same request has added.
func (s *step) checkQueue(sandbox *placement.Workload, before int) error {
	part, what, limit := partOf(sandbox), "sandboxes", queueSize{MaxQueued, MaxQueuedSize}
	if part.tasks {
		what, limit = "tasks", queueSize{MaxQueuedTasks, MaxQueuedTasksSize}
	}
	switch size := s.queuedSize[part]; {
	case size.count+before >= limit.count:
		return api.FieldErrorf(api.CodeExhausted, api.QueueField, "the team may have %d %s queued; try again when some have started", limit.count, what)
	case size.bytes+api.Size(before+1)*requestSize(sandbox.Request) > limit.bytes:
		return api.FieldErrorf(api.CodeExhausted, api.QueueField, "the team's queued requests may have %s in all; try again when some have started", limit.bytes)
	}
	return nil
}
