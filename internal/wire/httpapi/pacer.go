package httpapi

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
)

const (
	// callCost is about what the buffers of one stream hold once its client has stopped reading.
	callCost = 512 * api.KiB
	// TeamBudget is what a team's slow clients may hold in a gateway.
	TeamBudget = 48 * callCost
	// maxWaiting bounds a team's calls that wait for its budget.
	maxWaiting = 1024

	// A read or a write counts as blocked after blockedAfter, and its call as slow for slowFor from then.
	blockedAfter, slowFor = 25 * time.Millisecond, 250 * time.Millisecond
	// A new call counts for between these two, until it has shown whether it is slow.
	minProbation, maxProbation = 50 * time.Millisecond, 2 * time.Second
)

// limits are the times that a pacer allows. Tests shorten them.
type limits struct {
	// progress is how long a body may stand still, and crowded is that time for a team over its budget.
	progress, crowded time.Duration
	// wait is how long a call waits for its team's budget.
	wait time.Duration
}

var defaultLimits = limits{progress: 5 * time.Minute, crowded: 2 * time.Second, wait: 30 * time.Second}

// pacer keeps the clients of one server from holding its memory. It breaks off bodies that make no progress,
// and makes a team's calls wait while its slow clients hold its budget. It samples the calls, so that
// a read or a write costs no timer.
type pacer struct {
	limits
	began time.Time
	// pressed asks for a sample now.
	pressed chan struct{}

	mutex sync.Mutex
	calls map[*pacedCall]struct{}
	teams map[string]*teamLoad
}

// teamLoad is what one team's calls hold. It exists while the team has any.
type teamLoad struct {
	name         string
	budget, held api.Size
	// slow is the part of held that is not for calls on probation.
	slow    api.Size
	calls   int
	waiting []*pacedCall
	// large is full while a call has a large message in memory.
	large chan struct{}
}

func newPacer(allowed limits) *pacer {
	return &pacer{limits: allowed, began: time.Now(), pressed: make(chan struct{}, 1), calls: map[*pacedCall]struct{}{}, teams: map[string]*teamLoad{}}
}

// now is never zero.
func (p *pacer) now() time.Duration { return time.Since(p.began) + 1 }

func (p *pacer) run(ctx context.Context) {
	for interval := time.Duration(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-p.pressed:
		case <-time.After(interval):
		}
		if interval = min(time.Second, p.progress/4); p.sample() {
			interval = blockedAfter
		}
	}
}

// sample weighs every call anew, and reports whether a team is short of room.
func (p *pacer) sample() (pressed bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	now, stalled, slow := p.now(), map[*teamLoad][]*pacedCall{}, map[*teamLoad]api.Size{}
	for call := range p.calls {
		call.blocked = call.blockedFor(now)
		if call.blocked > p.progress && !call.patient.Load() {
			call.breakOff()
		}
		if !call.admitted {
			continue
		}
		weight, isSlow := call.weigh(now)
		if call.setWeight(weight); isSlow {
			slow[call.team] += weight
		}
		if weight > 0 && call.blocked > p.crowded {
			stalled[call.team] = append(stalled[call.team], call)
		}
	}
	for _, team := range p.teams {
		team.slow = slow[team]
		team.makeRoom(stalled[team])
		team.admitWaiting(now)
		pressed = pressed || len(team.waiting) > 0 || team.held > team.budget
	}
	return pressed
}

// makeRoom breaks off the calls that have stood still the longest, as far as the others need it.
func (t *teamLoad) makeRoom(stalled []*pacedCall) {
	slices.SortFunc(stalled, func(a, b *pacedCall) int { return cmp.Compare(b.blocked, a.blocked) })
	for _, call := range stalled {
		if t.held+api.Size(len(t.waiting))*callCost <= t.budget {
			return
		}
		call.breakOff()
		call.setWeight(0)
	}
}

// admitWaiting takes the newest first, so that a flood does not hold up the calls that come after it.
func (t *teamLoad) admitWaiting(now time.Duration) {
	for len(t.waiting) > 0 && t.held+callCost <= t.budget {
		last := len(t.waiting) - 1
		call := t.waiting[last]
		t.waiting = slices.Delete(t.waiting, last, last+1)
		call.admitted, call.admittedAt = true, now
		call.setWeight(callCost)
		close(call.turn)
	}
}

// Admit counts the call of ctx towards a team's budget, first waiting for room. It is for calls whose
// request or answer can be large. A second time it does nothing.
func Admit(ctx context.Context, team string, budget api.Size) error {
	call := callOf(ctx)
	if call == nil {
		return nil
	}
	p := call.pacer
	if turn := p.enqueue(call, team, budget); turn != nil {
		select {
		case <-turn:
		case <-ctx.Done():
		case <-time.After(p.wait):
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if call.admitted || call.ended {
		return nil
	}
	call.team.waiting = slices.DeleteFunc(call.team.waiting, func(other *pacedCall) bool { return other == call })
	// A client that does not read would keep the connection too.
	call.Header().Set("Connection", "close")
	return cmp.Or[error](ctx.Err(), api.Errorf(api.CodeRateLimited,
		"%d of the team's calls wait for clients that send or read slowly; end some of those, and try again", budget/callCost))
}

// enqueue returns nil unless the call has to wait.
func (p *pacer) enqueue(call *pacedCall, name string, budget api.Size) (turn <-chan struct{}) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if call.ended || call.team != nil {
		return nil
	}
	if p.teams[name] == nil {
		p.teams[name] = &teamLoad{name: name, budget: budget, large: make(chan struct{}, 1)}
	}
	team := p.teams[name]
	call.team, call.turn = team, make(chan struct{})
	if team.calls++; len(team.waiting) == maxWaiting {
		return nil
	}
	team.waiting = append(team.waiting, call)
	if team.admitWaiting(p.now()); call.admitted {
		return nil
	}
	if len(team.waiting) == 1 {
		select {
		case p.pressed <- struct{}{}:
		default:
		}
	}
	return call.turn
}

// AdmitLarge lets one admitted call of a team at a time go on to hold a message of many megabytes, until it ends.
func AdmitLarge(ctx context.Context) error {
	call := callOf(ctx)
	if call == nil || call.team == nil || call.isLarge {
		return nil
	}
	select {
	case call.team.large <- struct{}{}:
		call.isLarge = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *pacer) add(call *pacedCall) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.calls[call] = struct{}{}
}

func (p *pacer) remove(call *pacedCall) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.calls, call)
	call.ended = true
	team := call.team
	if team == nil {
		return
	}
	if call.setWeight(0); call.isLarge {
		<-team.large
	}
	team.waiting = slices.DeleteFunc(team.waiting, func(other *pacedCall) bool { return other == call })
	if team.calls--; team.calls == 0 {
		delete(p.teams, team.name)
	}
	team.admitWaiting(p.now())
}
