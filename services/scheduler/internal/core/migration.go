package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// A migration has the source take a snapshot and stay still, and starts the next generation from it on
// the target. Until that runs the log knows it only as a Move, and the source is the sandbox: it keeps
// its quota, is billed, and goes on if anything fails.

func (s *step) migrateRequested(request decision.Request) (outcome, error) {
	var wanted api.Migrate
	if err := request.Decode(&wanted); err != nil {
		return outcome{}, err
	}
	sandbox, err := s.findCapturable(request, wanted.ID)
	switch {
	case err != nil:
		return outcome{}, err
	case wanted.Template != "" && request.Actor.CheckEntry(&sandbox.View) != nil:
		return outcome{}, request.Actor.CheckEntry(&sandbox.View)
	case wanted.BelowFloor != "" && !request.Actor.IsOperator():
		return outcome{}, api.FieldErrorf(api.CodeForbidden, "below_floor", "only an admin of the whole installation may go below a floor")
	case isAlreadyThere(&sandbox.View, wanted) && !sandbox.View.IsMigrating():
		emit(s, events.RequestRepeated, about(sandbox.View, request.Cause), sandbox.View)
		return outcome{sandbox: sandbox.View.ID}, nil
	}
	return outcome{sandbox: sandbox.View.ID}, s.migrate(sandbox, control.MisplacedReport{Wanted: wanted}, request.Cause)
}

func isAlreadyThere(view *api.Sandbox, wanted api.Migrate) bool {
	return wanted.To+wanted.Template != "" && cmp.Or(wanted.To, view.Backend) == view.Backend && cmp.Or(wanted.Template, view.Template) == view.Template
}

// onMisplaced acts for a rollout or a drain. A refusal is logged as a migration that failed.
func (s *step) onMisplaced(report control.MisplacedReport) {
	sandbox, rollout := s.Sandboxes[report.ID], s.Directory.Rollouts[report.Rollout]
	if sandbox == nil || rollout.Revision != report.Revision {
		return
	}
	view := sandbox.View
	switch latest := *cmp.Or(view.Migration, &api.Migration{}); {
	case view.Generation != report.Generation || (view.State != api.Running && view.State != api.Paused):
	case latest.Generation != report.After || latest.State == api.Pending:
	case report.Rollout == "" && !s.Directory.IsDraining(view.Node):
	default:
		report.Wanted.BelowFloor = rollout.BelowFloor
		if err := s.migrate(sandbox, report, api.Cause{}); err != nil {
			view.Migration = s.newMigration(&view, report)
			view.Migration.State, view.Migration.EndedAt, view.Migration.Error = api.Broken, s.now, api.AsError(err)
			emit(s, events.SandboxStayed, about(view, api.Cause{}), view)
		}
	}
}

func (s *step) newMigration(view *api.Sandbox, order control.MisplacedReport) *api.Migration {
	return &api.Migration{
		State: api.Pending, Generation: nextGenerationNumber(view), From: view.Backend, To: order.Wanted.To, Template: order.Wanted.Template, By: order.By, StartedAt: s.now,
	}
}

func (s *step) migrate(sandbox *Sandbox, order control.MisplacedReport, cause api.Cause) error {
	view, wanted := sandbox.View, order.Wanted
	view.Migration = s.newMigration(&view, order)
	move := control.Move{Source: sandbox.ref(), SourceNode: view.Node, Resources: view.Resources, Wanted: wanted, Migration: *view.Migration, Cause: cause}
	if err := s.checkMigratable(sandbox, wanted); err != nil {
		return err
	}
	rebase, err := s.rebase(sandbox, wanted.Template)
	if err != nil {
		return err
	}
	move.Rebase = rebase
	next := s.nextAfterMove(sandbox, &move)
	target, err := s.chooseTarget(next, &move)
	if err != nil {
		return err
	}
	if wanted.DryRun {
		emit(s, events.RequestAcknowledged, about(view, cause), struct{}{})
		return nil
	}
	snapshot := s.newSnapshot(sandbox, api.ForMigration, target.Backend != view.Backend || move.Rebase != nil)
	snapshot.Template, move.Snapshot = next.View.Template, snapshot.ID
	emit(s, events.SandboxMigrating, about(view, cause), view)
	if floor, level := s.floorOf(sandbox), target.IsolationFor(next.Request.Isolation); !level.AtLeast(floor) {
		emit(s, events.IsolationOverridden, about(view, cause), api.Override{Sandbox: view.ID, Floor: floor, Isolation: level, Reason: wanted.BelowFloor, Rollout: order.Rollout})
	}
	emit(s, control.MoveChanged, events.Meta{Subject: view.ID}, move)
	emitSnapshot(s, events.SnapshotRequested, snapshot, cause)
	return nil
}

func (s *step) checkMigratable(sandbox *Sandbox, wanted api.Migrate) error {
	view := &sandbox.View
	encoded, _ := api.Marshal([]any{view, sandbox.Request})
	switch {
	case view.IsMigrating():
		return api.Errorf(api.CodeConflict, "sandbox %s is being migrated already", view.ID)
	case view.IsJob() && (!wanted.Force || !view.Restart.Restarts()):
		return api.Errorf(api.CodeConflict, "sandbox %s is a job, and so ends where it is; to be run again elsewhere it needs a restart policy, and force", view.ID)
	case !s.canSnapshot(sandbox):
		return api.Errorf(api.CodeUnsupported, "node %s cannot take snapshots", view.Node)
	case s.node(view.Node).Silent:
		return api.Errorf(api.CodeUnavailable, "node %s, which has sandbox %s, is silent", view.Node, view.ID)
	case len(encoded) > int(control.MaxEntrySize/5):
		// The entry that completes the move has it several times.
		return api.Errorf(api.CodeTooLarge, "the command and variables of sandbox %s are too large for a migration", view.ID)
	}
	return nil
}

// rebase returns nil if the sandbox keeps its template.
func (s *State) rebase(sandbox *Sandbox, wanted string) (*control.Rebase, error) {
	view, stored := &sandbox.View, s.Catalog.Of(sandbox.View.Team)
	if wanted == "" || wanted == view.Template {
		return nil, nil
	}
	onto, err := stored.Template(wanted)
	if err != nil {
		return nil, err
	}
	switch from, err := stored.Template(view.Template); {
	case !strings.HasPrefix(view.Template, onto.Name+":"):
		return nil, api.FieldErrorf(api.CodeConflict, "template", "sandbox %s has the template %s, and can move only to another version of that", view.ID, cmp.Or(view.Template, api.DefaultTemplate))
	case err != nil:
		return nil, api.FieldErrorf(api.CodeConflict, "template", "%s has been removed, so its files cannot be told from the sandbox's own", view.Template)
	case onto.State != api.Ready:
		return nil, api.FieldErrorf(api.CodeConflict, "template", "%s is %s", wanted, onto.State)
	case (from.Image == "") != (onto.Image == ""):
		return nil, api.FieldErrorf(api.CodeConflict, "template", "only one of %s and %s is an image's", view.Template, wanted)
	default:
		return &control.Rebase{From: from.Snapshot, Onto: onto.Snapshot}, nil
	}
}

// withTemplate is the sandbox's request as it would be with another version of its template.
func (s *State) withTemplate(sandbox *Sandbox, ref string) *api.Spawn {
	spawn, stored := *sandbox.Request, s.Catalog.Of(sandbox.View.Team)
	from, _ := stored.Template(spawn.Template)
	onto, _ := stored.Template(ref)
	env := maps.Clone(spawn.Env)
	maps.DeleteFunc(env, func(name, value string) bool {
		inherited, found := from.Env[name]
		return found && inherited == value
	})
	own := slices.DeleteFunc(slices.Clone(spawn.Allow), func(rule string) bool { return slices.Contains(from.Allow, rule) })
	spawn.Template, spawn.Env, spawn.Allow = ref, decision.Merged(catalog.SandboxEnv(onto), env), union(onto.Allow, own)
	return &spawn
}

// nextAfterMove is the generation that a move makes of the sandbox as it is now.
func (s *step) nextAfterMove(sandbox *Sandbox, move *control.Move) *Sandbox {
	source := *sandbox
	if move.Rebase != nil {
		source.Request = s.withTemplate(sandbox, move.Wanted.Template)
		source.View.Allow = source.Request.Allow
	}
	next := s.nextFromOwnSnapshot(&source, cmp.Or(move.Snapshot, api.SnapshotPrefix))
	next.View.Generation, next.View.Snapshot, next.StayPaused = move.Migration.Generation, "", ""
	if sandbox.View.State == api.Paused {
		next.StayPaused = sandbox.View.Reason
	}
	if to := move.Wanted.To; to != "" {
		if next.Attempts.Prefer = to; next.Request.Backend != "" {
			next.Request.Backend = to
		}
		if move.Wanted.BelowFloor != "" && s.cluster.IsBelowFloor(to, next.Request.Isolation) {
			next.Request.Isolation = api.IsolationProcess
		}
	}
	return next
}

// chooseTarget chooses the node that a sandbox migrates to.
func (s *step) chooseTarget(next *Sandbox, move *control.Move) (*placement.NodeInfo, error) {
	sought, spawn := next.Workload, *next.Request
	sought.Request, spawn.Backend = &spawn, cmp.Or(move.Wanted.To, spawn.Backend)
	if move.Wanted.To != "" && s.cluster.IsBelowFloor(move.Wanted.To, spawn.Isolation) {
		return nil, api.FieldErrorf(api.CodeForbidden, "to", "%s is below the sandbox's isolation floor, %s; an admin of the whole installation can override that with --below-floor REASON", move.Wanted.To, spawn.Isolation)
	}
	if err := s.cluster.CheckFeasible(&sought); err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(slices.Clone(s.cluster.Nodes), func(node *placement.NodeInfo) bool { return node.Name == move.SourceNode && move.Rebase == nil })
	if len(s.cluster.Feasible(nodes, &sought)) == 0 {
		cause := api.Errorf(api.CodeUnavailable, "no other node can run sandbox %s", next.View.ID)
		if len(next.Provision.Volumes) > 0 {
			cause = api.FieldErrorf(api.CodeUnsupported, "volume", "sandbox %s has a volume, which cannot leave node %s", next.View.ID, move.SourceNode)
		}
		return nil, cause
	}
	node := s.cluster.Best(s.cluster.Candidates(nodes, &sought), &sought)
	if node == nil {
		return nil, api.Errorf(api.CodeExhausted, "no node that can run sandbox %s takes one now; `godel node ls` says why", next.View.ID)
	}
	return node, nil
}
