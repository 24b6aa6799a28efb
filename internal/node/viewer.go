package node

import (
	"context"
	"slices"
	"strings"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// closedToViewers have a sandbox's secrets and its processes' variables.
var closedToViewers = []string{"/proc", "/dev", "/sys"}

// view is what a viewer may read of the sandbox's files: its own, and none of the host's private ones.
func (s *sandbox) view() guestwire.View {
	if !s.isConfined() {
		return guestwire.View{Root: api.Workspace}
	}
	closed := slices.Clone(closedToViewers)
	if s.record.get().Image == nil {
		closed = append(closed, "/opt", "/usr", "/nix")
	}
	for _, mount := range s.Request.Mount {
		_, inside := api.SplitMount(mount)
		closed = append(closed, inside)
	}
	return guestwire.View{Root: "/", Closed: closed}
}

// serveViewer makes a call that neither counts as use of the sandbox nor wakes it. So it holds up no
// pause, hibernation or migration, and breaks off if one of the last two comes.
func (r request) serveViewer(serve func(request) error) error {
	leave, err := r.sandbox.gate.enter(r.Context())
	if err != nil {
		return err
	}
	leave()
	r.allowHibernation = func() {}
	if strings.HasSuffix(r.URL.Path, "/output") {
		r.guest, err = r.sandbox.guest.await(r.Context())
	} else {
		r.guest, err = r.sandbox.awaitGuestUnlessHibernated(r.Context())
	}
	if err != nil {
		return err
	}
	r.guest = r.guest.Viewing(r.sandbox.view())
	return serve(r)
}

func (s *sandbox) awaitGuestUnlessHibernated(ctx context.Context) (guest *guestclient.Client, err error) {
	err = s.changes.await(ctx, func() bool {
		guest = s.guest.current()
		return isConnected(guest) || !s.guest.takesCalls() || s.hibernation.isHibernated()
	})
	switch {
	case err != nil:
		return nil, err
	case s.guest.takesCalls() && !isConnected(guest):
		return nil, api.FieldErrorf(api.CodeConflict, httpapi.HibernatedField, "sandbox %s is paused with its memory on disk, and a viewer's call does not wake it", s.ID)
	}
	return guest, s.guest.refusal()
}
