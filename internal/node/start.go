package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"strings"

	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// begin leads a new sandbox. A stop order breaks off its start, however stuck that is.
// The generation before it on this node, if there is one, goes first.
func (s *sandbox) begin(ctx context.Context, earlier *sandbox) {
	defer s.release()
	if earlier != nil {
		<-earlier.released
	}
	starting, cancel := context.WithCancel(ctx)
	stopped := make(chan *control.StopOrder, 1)
	go func() {
		defer cancel()
		select {
		case order := <-s.stops:
			stopped <- &order
		case <-starting.Done():
			stopped <- nil
		}
	}()
	started := s.phase("start")
	guest, err := s.prepare(starting)
	started(err)
	cancel()
	order := <-stopped
	var job *guestclient.Output
	if err == nil && order == nil && s.isJob() && !s.onlyImports() {
		var command api.Exec
		command, s.jobSpan = s.traced(s.order.Request.Job(), s.cause.TraceParent)
		job, err = guest.Exec(ctx, s.inWorkdir(command))
	}
	switch {
	case ctx.Err() != nil:
		// The next run adopts the sandbox if it has a record, and starts it anew if not.
	case order != nil:
		s.conclude(ctx, control.EndReport{Ref: s.order.Ref, Reason: order.Reason})
	case api.HasCode(err, api.CodeUnavailable) && guest != nil:
		// The job may be running all the same.
		s.live(ctx, s.redial(ctx), nil)
	case err != nil:
		s.conclude(ctx, control.EndReport{Ref: s.order.Ref, Reason: api.ReasonStartFailed, Error: boundedError(err)})
	default:
		s.live(ctx, guest, job)
	}
}

// boundedError keeps what git or a guest said from bloating the log.
func boundedError(err error) *api.Error {
	fault := api.AsError(err)
	fault.Message = fmt.Sprintf("%.2000s", fault.Message)
	return fault
}

// prepare makes the sandbox ready for its first command, and records it.
func (s *sandbox) prepare(ctx context.Context) (*guestclient.Client, error) {
	request := &s.order.Request
	stored := record{Version: recordVersion, Order: &s.order, Cause: &s.cause}
	workspace := s.bareWorkspace()
	fetched := s.phase("files")
	var changes gitcache.Changes
	var err error
	if stored.Secrets, err = s.chooseSecrets(); err != nil {
		return nil, err
	}
	if err := cmp.Or(s.openEgress(&stored), s.furnish(ctx, &workspace, &stored)); err != nil {
		return nil, err
	}
	s.loadMask(stored.secretsInside())
	if s.onlyImports() {
		stored.JobExit = &api.Exit{}
	}
	if request.Repo != "" && request.From == "" {
		source, err := s.source()
		if err != nil {
			return nil, err
		}
		checkout, err := s.host.cache.Resolve(ctx, source)
		if err == nil && request.Dirty {
			changes, err = checkout.Changes(ctx)
		}
		if err == nil && request.Isolation != api.IsolationNone && s.host.node.Capabilities.Snapshots {
			var layers []string
			layers, err = checkout.Layers(ctx)
			stored.CheckoutLayers = len(layers)
		}
		if err != nil {
			return nil, err
		}
		workspace.Checkout, stored.Commit, stored.Checkout = checkout, checkout.Commit(), checkout.Key()
	}

	fetched(nil)
	claimed, err := s.claim(ctx, workspace, &stored)
	if err != nil {
		return nil, err
	}
	stored.Instance, stored.Key = claimed.name, claimed.key
	err = applyChanges(ctx, claimed.guest, changes)
	if err == nil {
		err = s.openLog()
	}
	if err == nil {
		err = s.beginRecord(stored)
	}
	if err != nil {
		s.host.discard(ctx, claimed)
		return nil, err
	}
	s.setGuest(claimed.guest)
	return claimed.guest, nil
}

// claim returns a bound instance. A warm one may have gone bad while it waited, so only the failure
// of a new one counts.
func (s *sandbox) claim(ctx context.Context, workspace driver.Workspace, stored *record) (*instance, error) {
	shape := lineage{Image: stored.Image}.shape(s.order.Request.Isolation, s.order.Request.Resources)
	if s.memory != nil {
		return s.claimMemory(ctx, shape, workspace, stored)
	}
	shape = s.fit(shape, workspace, stored)
	if warm := s.host.pool.take(ctx, shape); warm != nil {
		if stored.Warm = s.bind(ctx, warm, workspace, stored) == nil; stored.Warm {
			telemetry.PoolClaims.WithLabelValues(s.host.Node, "warm").Inc()
			return warm, nil
		}
		s.host.discard(ctx, warm)
	}
	telemetry.PoolClaims.WithLabelValues(s.host.Node, "cold").Inc()
	made := s.phase("create")
	created, err := s.host.create(ctx, shape)
	if made(err); err != nil {
		return nil, err
	}
	if err := s.bind(ctx, created, workspace, stored); err != nil {
		s.host.discard(ctx, created)
		return nil, err
	}
	return created, nil
}

func (s *sandbox) bind(ctx context.Context, claimed *instance, workspace driver.Workspace, stored *record) (err error) {
	bound := s.phase("bind")
	defer func() { bound(err) }()
	binding, err := s.host.driver.Bind(ctx, claimed.name, workspace)
	if err != nil {
		return err
	}
	return s.identify(ctx, claimed, workspace, binding, stored)
}

// identify makes a bound instance's guest this sandbox's.
func (s *sandbox) identify(ctx context.Context, claimed *instance, workspace driver.Workspace, binding driver.Binding, stored *record) error {
	stored.Store, stored.Env = binding.Store, binding.Env
	env := map[string]string{"GODEL_SANDBOX_ID": s.order.ID, traceVariable: s.cause.TraceParent}
	maps.Copy(env, binding.Env)
	if stored.Image != nil {
		maps.Copy(env, stored.Image.Env)
		if len(workspace.Tools) > 0 {
			env["PATH"] += ":" + binding.Env["PATH"]
		}
	}
	identity := guestclient.Identity{SandboxID: s.order.ID, Env: env, Inherit: s.memory != nil}
	if err := s.equip(ctx, claimed.guest, stored, &identity); err != nil {
		return err
	}
	maps.Copy(env, s.order.Request.Env)
	if err := s.deliverSecrets(ctx, claimed.guest, stored.Secrets, env); err != nil {
		return err
	}
	if s.host.node.Capabilities.Isolations[s.order.Request.Isolation].Disk != api.Unenforced {
		identity.MaxFileSize = int64(s.order.Request.Disk)
	}
	return claimed.guest.Claim(ctx, identity)
}

// inWorkdir starts a command in its image's WORKDIR, unless it names a folder or there is a checkout.
func (s *sandbox) inWorkdir(command api.Exec) api.Exec {
	if described := s.snapshot().Image; described != nil && s.order.Request.Repo == "" {
		command.Workdir = cmp.Or(command.Workdir, described.Workdir)
	}
	return command
}

func gitIdentity(request *api.Spawn) string {
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	return fmt.Sprintf("[user]\n\tname = \"%s\"\n\temail = \"%s\"\n",
		quote(cmp.Or(request.GitName, "Godel agent")), quote(cmp.Or(request.GitEmail, "agent@godel.invalid")))
}

// applyChanges goes through the guest, where a link in the repository can only lead into the sandbox.
func applyChanges(ctx context.Context, guest *guestclient.Client, changes gitcache.Changes) error {
	if len(changes.Deleted) > 0 {
		if err := guest.Remove(ctx, changes.Deleted); err != nil {
			return fmt.Errorf("dirty: %w", err)
		}
	}
	if len(changes.Changed) == 0 {
		return nil
	}
	archive, packing := io.Pipe()
	go func() { packing.CloseWithError(tarcopy.PackFiles(packing, changes.Root, changes.Changed)) }()
	if err := errors.Join(guest.WriteTree(ctx, api.Workspace, archive), archive.Close()); err != nil {
		return fmt.Errorf("dirty: %w", err)
	}
	return nil
}
