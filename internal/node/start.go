package node

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// starter makes a sandbox ready for its first command, in three steps: fetchFiles, claimInstance and commit.
type starter struct {
	*sandbox
	// draft becomes the first line of the record.
	draft     record
	workspace driver.Workspace
	// changes, if set, returns the caller's uncommitted ones, which are looked for meanwhile.
	changes func() (gitcache.Changes, error)
	// environment is the template's, if it has one for the checkout, and environmentLayers are its folders.
	environment       *environment
	environmentLayers []string
	// backdated, if set, returns gitcache.Checkout's, which are looked for meanwhile.
	backdated func() (map[string][]string, error)
	// memory is set if the sandbox goes on from a snapshot's processes.
	memory *driver.Memory
	// traceParent is that of the whole start, once its span has begun.
	traceParent string
}

func newStarter(s *sandbox) *starter {
	return &starter{
		sandbox: s, workspace: s.bareWorkspace(), traceParent: s.cause.TraceParent,
		draft: record{Version: recordVersion, Order: &s.StartOrder, Cause: &s.cause},
	}
}

func (s *starter) run(ctx context.Context) (_ *guestclient.Client, err error) {
	whole := s.beginPhase("start")
	s.traceParent = whole.span.TraceParent
	defer func() { whole.end(err) }()
	if err := s.fetchFiles(ctx); err != nil {
		return nil, err
	}
	claimed, err := s.claimInstance(ctx)
	if err != nil {
		return nil, err
	}
	if err := s.commit(ctx, claimed); err != nil {
		s.node.backend.discard(ctx, claimed)
		return nil, err
	}
	s.guest.set(claimed.guest)
	return claimed.guest, nil
}

// fetchFiles checks the secrets and the network rules first, since those fail fast.
func (s *starter) fetchFiles(ctx context.Context) (err error) {
	fetching := s.beginPhase("files")
	defer func() { fetching.end(err) }()
	if s.draft.Secrets, err = s.secrets.choose(); err != nil {
		return err
	}
	if err := s.network.open(&s.draft); err != nil {
		return err
	}
	if s.importsImage() {
		if s.draft.Imported, err = s.importImage(ctx); err != nil {
			return err
		}
	}
	if s.originID() != "" {
		if err := s.fetchOrigin(ctx); err != nil {
			return err
		}
	}
	s.secrets.loadMask(s.draft.secretsInside())
	if s.Request.Repo == "" || s.Request.From != "" {
		return nil
	}
	return s.fetchCheckout(ctx)
}

// fetchOrigin gives the workspace the files of the sandbox's snapshot, template or image.
func (s *starter) fetchOrigin(ctx context.Context) error {
	request := &s.Request
	from, err := s.node.storage.openOrigin(ctx, s.Team, s.originID())
	if err != nil {
		return err
	}
	if err := from.checkSystem(s.node.backend, s.spec); err != nil {
		return err
	}
	from.placeHome(s.spec)
	s.draft.Image, s.draft.Copied = from.Image, from.Copied
	if request.From != "" {
		s.draft.Commit, s.draft.Checkout, s.draft.CheckoutLayers = from.Commit, from.Checkout, from.CheckoutLayers
		s.draft.Uncommitted, s.draft.EnvironmentLayers = from.Uncommitted, from.EnvironmentLayers
	} else if request.Repo != "" || from.Environment != nil {
		if from.Environment != nil && request.Repo != "" {
			s.environment = from.Environment
			if s.environmentLayers, err = from.trees[api.Workspace].Layers(ctx); err != nil {
				return err
			}
		}
		delete(from.trees, api.Workspace)
	}
	if from.memory != nil && request.From != "" && !request.FilesOnly {
		if err := from.checkMemory(s.node.backend, s.spec); err == nil {
			s.memory, s.draft.InheritedSecrets = from.takeMemory(), from.memory.Secrets
		} else if !s.Provision.OrFiles {
			return err
		}
	}
	s.workspace.Trees = map[string]driver.Tree{}
	for path, tree := range from.trees {
		s.workspace.Trees[path] = tree
	}
	if !s.isConfined() {
		// The workspace is a copy, and only git's objects are used where they are.
		delete(from.trees, api.Workspace)
		s.draft.CheckoutLayers, s.draft.EnvironmentLayers = 0, 0
	} else if request.From != "" && from.trees[driver.HomePath] != nil {
		s.workspace.GitConfig = ""
	}
	fetched, err := from.fetch(ctx)
	if s.draft.Layers = slices.Concat(fetched, s.environmentLayers); s.environment != nil {
		s.node.storage.environments.add(s.originID(), s.draft.Layers)
	}
	return err
}

// fetchCheckout gives the workspace the repository at the request's ref.
func (s *starter) fetchCheckout(ctx context.Context) error {
	source, err := s.secrets.repoSource()
	if err != nil {
		return err
	}
	checkout, err := s.node.storage.repos.Resolve(ctx, source)
	if err != nil {
		return err
	}
	if err := checkMounts(s.Request.Mount, checkout.WorkTree()); err != nil {
		return err
	}
	if s.Request.Dirty || (s.Request.WorkTree && checkout.HasWorkTree()) {
		s.changes = sync.OnceValues(func() (gitcache.Changes, error) { return checkout.Changes(ctx) })
		s.node.goroutines.Go(func() { _, _ = s.changes() })
	}
	if s.isConfined() && s.node.backend.Capabilities.Snapshots {
		layers, err := checkout.Layers(ctx)
		if err != nil {
			return err
		}
		s.draft.CheckoutLayers = len(layers)
	}
	s.workspace.Checkout, s.draft.Commit, s.draft.Checkout = checkout, checkout.Commit(), checkout.Key()
	if s.environment != nil {
		s.layEnvironment(ctx, checkout)
	}
	s.draft.Warnings = append(s.draft.Warnings, checkout.Warnings()...)
	return s.network.noteRemotes(&s.draft, checkout.Servers())
}

// claimInstance returns a bound instance. A warm one may have gone bad while it waited, so only the
// failure of a new one counts.
func (s *starter) claimInstance(ctx context.Context) (*instance, error) {
	backend, shape := s.node.backend, lineage{Image: s.draft.Image}.shape(s.Request.Isolation, s.Request.Resources)
	shape.Nested = s.Request.Nested && s.isConfined() && backend.Capabilities.Nesting == api.NestingOnRequest
	if s.memory != nil {
		return s.createFromMemory(ctx, shape)
	}
	shape.Fixtures = s.fixtures()
	if warm := s.node.pool.take(ctx, shape); warm != nil {
		if s.bind(ctx, warm) == nil {
			s.draft.Warm = true
			telemetry.PoolClaims.WithLabelValues(s.Node, "warm").Inc()
			return warm, nil
		}
		backend.discard(ctx, warm)
	}
	telemetry.PoolClaims.WithLabelValues(s.Node, "cold").Inc()
	creating := s.beginPhase("create")
	created, err := backend.createFor(ctx, s.Team, shape)
	creating.end(err)
	if err != nil {
		return nil, err
	}
	if err := s.bind(ctx, created); err != nil {
		backend.discard(ctx, created)
		return nil, err
	}
	return created, nil
}

// fixtures returns nil for a driver that does not ask for them.
func (s *starter) fixtures() *driver.Fixtures {
	fixtures := s.node.backend.fixtures(s.Team, s.workspace.Trees["/"], s.draft.Image)
	if fixtures == nil {
		return nil
	}
	fixtures.Volumes, fixtures.Build = s.workspace.Volumes, s.Provision.Recipe != nil && !s.onlyImports()
	if len(fixtures.Volumes) > 0 || fixtures.Build {
		// No pool has such instances.
		return fixtures
	}
	return s.node.pool.intern(fixtures)
}

// createFromMemory returns an instance whose processes go on from a snapshot, as this sandbox's.
func (s *starter) createFromMemory(ctx context.Context, shape driver.Shape) (*instance, error) {
	backend := s.node.backend
	var binding driver.Binding
	created, err := backend.createUsing(ctx, s.Team, func(name string, key []byte) (err error) {
		if err := backend.markWorkless(name); err != nil {
			return err
		}
		binding, err = backend.driver.(driver.MemoryKeeper).CreateFromMemory(ctx, name, key, shape, s.workspace, *s.memory)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := s.claimGuest(ctx, created.guest, binding); err != nil {
		backend.discard(ctx, created)
		return nil, err
	}
	if err := backend.driver.Pause(ctx, created.name, false); err != nil {
		backend.discard(ctx, created)
		return nil, err
	}
	return created, nil
}

func (s *starter) bind(ctx context.Context, claimed *instance) (err error) {
	binding := s.beginPhase("bind")
	defer func() { binding.end(err) }()
	bound, err := s.node.backend.bind(ctx, claimed.name, s.workspace)
	if err != nil {
		return err
	}
	return s.claimGuest(ctx, claimed.guest, bound)
}

// claimGuest gives a bound instance's guest this sandbox's id, variables, network and secrets.
func (s *starter) claimGuest(ctx context.Context, guest *guestclient.Client, binding driver.Binding) error {
	s.draft.Store, s.draft.Env = binding.Store, binding.Env
	env := map[string]string{"GODEL_SANDBOX_ID": s.ID, traceVariable: s.cause.TraceParent}
	maps.Copy(env, binding.Env)
	if s.draft.Image != nil {
		maps.Copy(env, s.draft.Image.Env)
		if len(s.workspace.Tools) > 0 {
			env["PATH"] += ":" + binding.Env["PATH"]
		}
	}
	identity := guestclient.Identity{SandboxID: s.ID, Env: env, Inherit: s.memory != nil}
	if err := s.network.configureGuest(ctx, guest, &s.draft, &identity); err != nil {
		return err
	}
	own, err := s.opener.Env(ctx, s.Request.Env)
	if err != nil {
		return err
	}
	maps.Copy(env, own)
	if prefix := env[api.PathPrefixVariable]; prefix != "" {
		env["PATH"] = prefix + ":" + env["PATH"]
	}
	if err := s.secrets.deliver(ctx, guest, s.draft.Secrets, env); err != nil {
		return err
	}
	if s.node.backend.Capabilities.Isolations[s.Request.Isolation].Disk != api.Unenforced {
		identity.MaxFileSize = int64(s.Request.Disk)
	}
	return guest.Claim(ctx, identity)
}

// commit ends by writing the record. From then on a restarted node adopts the instance.
func (s *starter) commit(ctx context.Context, claimed *instance) error {
	if err := s.renewBackdated(ctx, claimed.guest); err != nil {
		return err
	}
	if err := s.copyUncommitted(ctx, claimed.guest); err != nil {
		return err
	}
	if err := s.copyIn(ctx, claimed.guest); err != nil {
		return err
	}
	if s.Provision.NewBranch {
		if err := switchBranch(ctx, claimed.guest, s.Request.Branch); err != nil {
			return err
		}
	}
	if err := s.job.open(); err != nil {
		return err
	}
	s.draft.Instance, s.draft.Key = claimed.name, claimed.key
	if s.onlyImports() {
		s.draft.JobExit = &api.Exit{}
	}
	return s.record.create(s.draft)
}

// phase is a timed part of a start.
type phase struct {
	name, backend string
	began         time.Time
	span          telemetry.Span
}

func (s *starter) beginPhase(name string) phase {
	return phase{name: name, backend: s.node.backend.Backend, began: time.Now(), span: s.beginSpan(s.traceParent, name)}
}

func (p phase) end(err error) {
	p.span.End(err)
	if err == nil {
		telemetry.PhaseSeconds.WithLabelValues(p.name, p.backend).Observe(time.Since(p.began).Seconds())
	}
}
