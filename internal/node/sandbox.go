package node

import (
	"context"
	"path/filepath"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// sandbox is one generation of a sandbox on this node: its parts, and the orders that wait for its goroutine.
type sandbox struct {
	*spec
	node *node

	stops    mailbox[control.StopOrder]
	pauses   mailbox[bool]
	policies mailbox[control.Policy]
	// changes tells of changes to any part that calls wait for.
	changes notifier
	// released is closed when this process is done with the sandbox.
	released chan struct{}

	record      *recordFile
	guest       *guestConn
	secrets     *secrets
	network     *network
	idle        *idleTracker
	executions  *executions
	job         *jobOutput
	gate        *gate
	freezer     *freezer
	hibernation *hibernation
	migration   *migration
	snapshots   *snapshotter
	exporter    *exporter
	samples     samples

	// Only the sandbox's goroutine uses the rest.
	stopOrder control.StopOrder
	// end gathers what the report of its end will say.
	end          control.EndReport
	stopWatching context.CancelFunc
	// wasAdoptedSaved says that an earlier run of the node saved its files.
	wasAdoptedSaved bool
}

func newSandbox(n *node, order control.StartOrder, cause api.Cause) *sandbox {
	spec := &spec{StartOrder: order, cause: cause, opener: n.opener(order.Team)}
	s := &sandbox{
		spec: spec, node: n, released: make(chan struct{}), end: control.EndReport{Ref: order.Ref}, stopWatching: func() {},
		stops: newMailbox[control.StopOrder](), pauses: newMailbox[bool](), policies: newMailbox[control.Policy](),
	}
	s.record = &recordFile{spec: spec, dir: n.recordDir()}
	s.guest = &guestConn{spec: spec, backend: n.backend, record: s.record, changes: &s.changes}
	s.secrets = &secrets{spec: spec, vault: n.storage.vault, journal: n.journal, record: s.record}
	s.network = &network{spec: spec, proxy: n.proxy, journal: n.journal, record: s.record, secrets: s.secrets, source: newSourceServer(s), dialLink: s.dialLink}
	s.idle = &idleTracker{spec: spec, journal: n.journal}
	s.executions = &executions{spec: spec, backend: n.backend, journal: n.journal, record: s.record, secrets: s.secrets, idle: s.idle}
	s.job = &jobOutput{
		spec: spec, path: filepath.Join(n.outputDir(), spec.fileName()), blobs: n.storage.blobs,
		record: s.record, guest: s.guest, secrets: s.secrets, executions: s.executions,
	}
	s.gate = &gate{spec: spec, changes: &s.changes}
	s.freezer = &freezer{spec: spec, backend: n.backend, record: s.record, gate: s.gate, idle: s.idle, changes: &s.changes}
	s.hibernation = &hibernation{
		spec: spec, path: filepath.Join(n.hibernationDir(), spec.fileName()), backend: n.backend, storage: n.storage,
		record: s.record, guest: s.guest, reconnect: s.reconnect, changes: &s.changes, wanted: newSignal(),
	}
	s.migration = &migration{spec: spec, gate: s.gate, freezer: s.freezer, isBusy: s.executions.isBusy}
	s.snapshots = &snapshotter{
		spec: spec, backend: n.backend, storage: n.storage, journal: n.journal, heldMemory: n.heldMemory(), goroutines: &n.goroutines,
		record: s.record, secrets: s.secrets, freezer: s.freezer, hibernation: s.hibernation, migration: s.migration,
	}
	s.exporter = &exporter{spec: spec, backend: n.backend, storage: n.storage, record: s.record, guest: s.guest, secrets: s.secrets}
	return s
}

// orderStop and orderPause are called only by the reader of commands.
func (s *sandbox) orderStop(order control.StopOrder) {
	if order.Discard {
		s.migration.completed.Store(true)
	}
	s.stops.put(order)
}

func (s *sandbox) orderPause(paused bool) {
	s.freezer.pauseOrdered.Store(paused)
	s.pauses.put(paused)
}

// reconnect leaves the sandbox without a guest if that is lost.
func (s *sandbox) reconnect(ctx context.Context) {
	if guest := s.guest.redial(ctx, s.network.attach); guest != nil {
		s.executions.watchRunning(ctx, guest)
	}
}

// release lets go of what this process holds. It ends nothing inside the sandbox.
func (s *sandbox) release() {
	defer close(s.released)
	s.stopWatching()
	s.job.stopCopying()
	s.network.close()
	s.guest.set(nil)
	s.job.close()
}
