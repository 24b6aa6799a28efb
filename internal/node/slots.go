package node

import (
	"context"
	"slices"
	"sync"
)

// slots bound how many tasks of one kind run at once, and are shared fairly by team.
//
// A task cannot be taken off its slot, and one team's may be slow on purpose. So a team that holds less
// than an equal share gets a slot at once, even if that is one more than there are.
type slots struct {
	size int

	mutex sync.Mutex
	taken int
	// teams has those that hold a slot or wait for one.
	teams map[string]*teamSlots
}

type teamSlots struct {
	held int
	// waiting are closed in turn, each when it has a slot.
	waiting []chan struct{}
}

func newSlots(size int) *slots { return &slots{size: size, teams: map[string]*teamSlots{}} }

func (s *slots) acquire(ctx context.Context, team string) (release func(), err error) {
	granted := make(chan struct{})
	s.change(team, func(own *teamSlots) { own.waiting = append(own.waiting, granted) })
	release = func() {
		s.change(team, func(own *teamSlots) {
			if place := slices.Index(own.waiting, granted); place >= 0 {
				own.waiting = slices.Delete(own.waiting, place, place+1)
			} else {
				own.held, s.taken = own.held-1, s.taken-1
			}
		})
	}
	select {
	case <-granted:
		return release, nil
	case <-ctx.Done():
		release()
		return nil, ctx.Err()
	}
}

// change also hands out the slots that are then due, first to the team that holds the fewest.
func (s *slots) change(team string, apply func(*teamSlots)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.teams[team] == nil {
		s.teams[team] = &teamSlots{}
	}
	own := s.teams[team]
	if apply(own); own.held+len(own.waiting) == 0 {
		delete(s.teams, team)
	}
	for {
		var next *teamSlots
		for _, candidate := range s.teams {
			if len(candidate.waiting) > 0 && (next == nil || candidate.held < next.held) {
				next = candidate
			}
		}
		if next == nil || (s.taken >= s.size && next.held >= max(s.size/len(s.teams), 1)) {
			return
		}
		close(next.waiting[0])
		next.waiting, next.held, s.taken = next.waiting[1:], next.held+1, s.taken+1
	}
}
