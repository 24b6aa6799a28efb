package node

import (
	"context"
	"io"
	"slices"
	"strings"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
)

// needsCompanion reports whether git cannot do its job in the sandbox itself: an image may have
// none, and a volume in the workspace would look like the agent's work.
func (s *sandbox) needsCompanion() bool {
	return s.order.Provision.Image || slices.ContainsFunc(s.order.Provision.Volumes, func(use events.VolumeUse) bool {
		return strings.HasPrefix(use.Path, api.Workspace+"/")
	})
}

// exportLive writes the work of a sandbox that goes on running. Either writer may be nil.
func (r request) exportLive(bundle, patch io.Writer) error {
	ctx, s, guest := r.Context(), r.sandbox, r.guest
	if backend, able := s.host.driver.(driver.Sidecar); able {
		stored := s.snapshot()
		conn, err := backend.DialSidecar(ctx, stored.Instance)
		if err == nil {
			guest, err = guestclient.New(ctx, conn, stored.Key)
		}
		if err != nil {
			return err
		}
		defer guest.Close()
		if err := guest.Claim(ctx, guestclient.Identity{SandboxID: s.order.ID, Env: stored.Env}); err != nil {
			return err
		}
	} else if backend, able := s.host.driver.(driver.Companion); able && s.needsCompanion() {
		size := s.host.node.Capabilities.DefaultResources()
		size.Memory, size.Disk = max(size.Memory, s.order.Request.Memory), max(size.Disk, s.order.Request.Disk)
		companion, err := s.host.create(ctx, driver.Shape{Isolation: s.order.Request.Isolation, Resources: size})
		if err != nil {
			return err
		}
		defer s.host.discard(context.WithoutCancel(ctx), companion)
		binding, err := backend.BindBeside(ctx, companion.name, s.snapshot().Instance)
		if _ = companion.guest.Close(); err == nil {
			guest, err = s.host.connect(ctx, companion.name, companion.key)
		}
		if err != nil {
			return err
		}
		defer guest.Close()
		if err := guest.Claim(ctx, guestclient.Identity{SandboxID: s.order.ID, Env: binding.Env}); err != nil {
			return err
		}
	}
	_, err := s.exportWork(ctx, guest, bundle, patch)
	return err
}
