package placement

import (
	"cmp"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Turn is a sandbox's rank in its team's queue.
type Turn struct {
	priority   int
	lap, order uint64
}

// Turn is the workload's rank in its team's queue.
func (w *Workload) Turn() Turn { return Turn{w.View.Priority, w.Attempts.Lap, w.Order} }

// Compare is negative if t is offered room first: the higher priority, or else the earlier lap, or else the earlier admission.
func (t Turn) Compare(other Turn) int {
	return cmp.Or(cmp.Compare(other.priority, t.priority), cmp.Compare(t.lap, other.lap), cmp.Compare(t.order, other.order))
}

// Queues folds the schedulers' decisions into what a reader of the log needs, beside each sandbox's
// latest fact, to say where and why it waits. Its JSON is part of checkpoints.
type Queues struct {
	// Admitted counts the sandboxes that have been given an order.
	Admitted uint64 `json:"admitted"`
	// Tickets are by the id of a sandbox that has not ended.
	Tickets map[string]Ticket `json:"tickets"`
	// Reserved has, by cell, the sandbox for which the scheduler last began to gather room.
	Reserved map[string]string `json:"reserved"`
}

// Ticket is the part of a Workload that facts do not show. Only Order is kept after the placement.
type Ticket struct {
	Order     uint64                   `json:"order"`
	Reserved  bool                     `json:"reserved,omitempty"`
	Request   *api.Spawn               `json:"request,omitempty"`
	Provision events.Provision         `json:"provision,omitzero"`
	Attempts  events.PlacementAttempts `json:"attempts,omitzero"`
}

// NewQueues returns the queues of an empty log. They can also take up a log in its middle: the
// sandboxes from before then go first, oldest first.
func NewQueues() *Queues { return &Queues{Tickets: map[string]Ticket{}, Reserved: map[string]string{}} }

// Apply folds one event of the log. It ignores those that are about something else.
func (q *Queues) Apply(event events.Event) error {
	switch event.Type {
	case events.SandboxQueued.Name:
		return events.SandboxQueued.With(event, q.enqueue)
	case events.SandboxStarting.Name:
		q.Tickets[event.Subject] = Ticket{Order: q.Tickets[event.Subject].Order}
	case events.SandboxStopped.Name, events.SandboxFailed.Name:
		delete(q.Tickets, event.Subject)
	case control.FairShareChanged.Name:
		return control.FairShareChanged.With(event, func(share control.FairShare) {
			cell := control.DecidedBy(event)
			q.markReserved(q.Reserved[cell], false)
			q.markReserved(share.Reserved, true)
			q.Reserved[cell] = share.Reserved
		})
	}
	return nil
}

func (q *Queues) enqueue(admission events.Admission) {
	order := q.Tickets[admission.ID].Order
	if admission.Generation == 1 {
		q.Admitted++
		order = q.Admitted
	}
	// These can be large, and have no bearing on placement.
	admission.Request.Command, admission.Request.Env, admission.Request.Note, admission.Request.Label = nil, nil, nil, nil
	q.Tickets[admission.ID] = Ticket{Order: order, Request: &admission.Request, Provision: admission.Provision, Attempts: admission.Attempts}
}

func (q *Queues) markReserved(id string, reserved bool) {
	if ticket, found := q.Tickets[id]; found {
		ticket.Reserved = reserved
		q.Tickets[id] = ticket
	}
}

// Compare orders one team's queued sandboxes as their scheduler offers them room: the reserved one
// first, and the others by Turn.
func (q *Queues) Compare(a, b *api.Sandbox) int {
	first, second := q.Tickets[a.ID], q.Tickets[b.ID]
	switch {
	case first.Reserved && !second.Reserved:
		return -1
	case second.Reserved && !first.Reserved:
		return 1
	}
	return cmp.Or(
		Turn{a.Priority, first.Attempts.Lap, first.Order}.Compare(Turn{b.Priority, second.Attempts.Lap, second.Order}),
		a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID),
	)
}

// Workload completes the view of a queued sandbox.
func (q *Queues) Workload(view *api.Sandbox) *Workload {
	ticket := q.Tickets[view.ID]
	if ticket.Request == nil {
		// It was queued before the fold began, or has been placed since the view was read.
		ticket.Request = &api.Spawn{Isolation: view.Isolation, Resources: view.Resources, Volume: view.Volumes}
		// A later generation shows the backend of the one before.
		if view.Generation == 1 {
			ticket.Request.Backend = view.Backend
		}
	}
	return &Workload{View: *view, Request: ticket.Request, Provision: ticket.Provision, Attempts: ticket.Attempts, Order: ticket.Order}
}
