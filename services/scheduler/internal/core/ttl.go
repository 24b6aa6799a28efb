package core

import (
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

func (s *step) ttlRequested(request decision.Request) (outcome, error) {
	var change api.ChangeTTL
	if err := api.DecodeRequest(request.Event.Data, &change); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findLive(request, change.ID)
	if err != nil {
		return outcome{}, err
	}
	view, before := sandbox.View, sandbox.View.ExpiresAt
	if view.ExpiresAt = (time.Time{}); change.TTL > 0 {
		view.ExpiresAt = s.now.Add(time.Duration(change.TTL))
	}
	shortens := change.TTL > 0 && (before.IsZero() || view.ExpiresAt.Before(before))
	if view.ExpiresAt.Equal(before) || (change.AtLeast && shortens) {
		emit(s, events.RequestRepeated, about(sandbox.View, request.Cause), sandbox.View)
	} else {
		emit(s, events.SandboxReconfigured, about(view, request.Cause), view)
	}
	return outcome{sandbox: view.ID}, nil
}

// moveExpiry applies a fact that changed when a sandbox expires.
func (s *State) moveExpiry(sandbox *Sandbox, at time.Time) {
	if sandbox.View.ExpiresAt, sandbox.Deadline = at, at; !at.IsZero() {
		s.deadlines.add(sandbox)
		return
	}
	// A later generation would count the request's TTL anew. Snapshots share the old request.
	request := *sandbox.Request
	request.TTL, sandbox.Request = 0, &request
}

// pauseExpired reports whether the end of the sandbox's TTL pauses it, and if so does that.
func (s *step) pauseExpired(sandbox *Sandbox) bool {
	if sandbox.View.State == api.Starting || sandbox.Request.OnExpiry != api.ExpiryPauses || !s.node(sandbox.View.Node).Capabilities.Pause {
		return false
	}
	timeless := *sandbox
	timeless.View.ExpiresAt = time.Time{}
	emit(s, events.SandboxReconfigured, about(timeless.View, sandbox.SpawnCause), timeless.View)
	if sandbox.View.State == api.Running || sandbox.View.Reason == api.ReasonIdle {
		s.pause(&timeless, api.ReasonExpired, sandbox.SpawnCause)
	}
	return true
}
