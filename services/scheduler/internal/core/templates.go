package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// BuildStartTimeout leaves a build time to fetch a large image.
const BuildStartTimeout = time.Hour

// setupScript shows each command before it runs, and ends at the first that fails.
const setupScript = `for step; do printf '+ %s\n' "$step" >&2; /bin/sh -ec "$step"; done`

// templateRequested queues the job whose files, if it succeeds, become the template's.
func (s *step) templateRequested(request asked) (string, error) {
	var wanted api.NewTemplate
	if err := decode(request, &wanted); err != nil {
		return "", err
	}
	if err := mayKeep(request); err != nil {
		return "", err
	}
	base, err := s.baseOf(request, &wanted.Recipe)
	if err != nil {
		return "", err
	}
	template := api.Template{Recipe: wanted.Recipe, Team: request.Team, Version: 1, State: api.Pending, CreatedAt: s.now}
	if versions := s.Catalog.Of(request.Team).Templates[wanted.Name]; len(versions) > 0 {
		latest := versions[len(versions)-1]
		if !wanted.Rebuild && latest.State != api.Broken && sameJSON(latest.Recipe, wanted.Recipe) {
			emitTemplate(s, events.TemplateUnchanged, latest, request.cause)
			return "", nil
		}
		template.Version = latest.Version + 1
	}
	spawn := api.Spawn{
		Command: append([]string{"/bin/sh", "-ec", setupScript, "setup"}, wanted.Setup...), Template: template.Ref(), Env: wanted.Env,
		Allow: joined(wanted.Allow, wanted.SetupAllow), Secret: wanted.SetupSecret,
		Resources: wanted.Resources, Stdin: wanted.Stdin, User: wanted.User,
	}
	if _, err := confine(request, &spawn); err != nil {
		return "", err
	}
	s.fillDefaults(&Sandbox{Request: &spawn, View: api.Sandbox{Team: request.Team}})
	var access *api.RepoAccess
	if !isTrusted(request) {
		access = &api.RepoAccess{Roots: request.team.RepoRoots, Images: request.team.Images}
	}
	if err := access.CheckImage(wanted.Image); err != nil && wanted.From == "" {
		return "", err
	}
	build, err := s.admission(request, 0, spawn, access, events.Provision{Snapshot: base, Image: wanted.Image != "", Recipe: &wanted.Recipe}, events.PlacementAttempts{})
	if err != nil {
		return "", err
	}
	// The recipe is in the entry three times.
	if encoded, _ := api.Marshal(wanted); len(encoded) > int(api.MaxRequestSize/2) {
		return "", api.FieldErrorf(api.CodeTooLarge, "setup", "a recipe may have %s", api.MaxRequestSize/2)
	}
	template.Build = build.ID
	emitTemplate(s, events.TemplateRequested, template, request.cause)
	emit(s, events.SandboxQueued, about(build.Sandbox, request.cause), build)
	return "", nil
}

// baseOf returns the snapshot of the template that a recipe builds on, if any, and lays the recipe over that one's.
func (s *step) baseOf(request asked, recipe *api.Recipe) (snapshot string, err error) {
	if recipe.From == "" {
		return "", nil
	}
	base := api.Spawn{Template: recipe.From, Resources: recipe.Resources, Env: recipe.Env, Allow: recipe.Allow, User: recipe.User}
	provision, err := s.provide(request, &base)
	template, _ := s.Catalog.Of(request.Team).Template(base.Template)
	recipe.From, recipe.Image = base.Template, template.Image
	recipe.Resources, recipe.Env, recipe.Allow, recipe.User = base.Resources, base.Env, base.Allow, base.User
	return provision.Snapshot, err
}

// mayKeep refuses agents, since templates and volumes are the whole team's.
func mayKeep(request asked) error {
	if request.caller.Agent {
		return api.Errorf(api.CodeForbidden, "an agent's token can use the team's templates and volumes, but not change them")
	}
	return nil
}

func emitTemplate(s *step, kind events.Type[api.Template], template api.Template, cause api.Cause) {
	emit(s, kind, events.Meta{Subject: template.Build, Team: template.Team, Cause: cause}, template)
}

// concludeBuild gives a template the outcome of its job, which has just ended as view.
func (s *step) concludeBuild(build *Sandbox, view api.Sandbox) {
	template, err := s.Catalog.Of(view.Team).Template(view.Template)
	if err != nil || template.Build != view.ID {
		return
	}
	snapshot := s.Catalog.Snapshots[build.Saving]
	kind := events.TemplateFailed
	switch template.State = api.Broken; {
	case view.Error != nil:
		template.Error = view.Error
	case view.Reason == api.ReasonFinished && view.ExitCode != 0:
		template.Error = api.FieldErrorf(api.CodeInvalid, "setup", "a command exited with %d; `godel logs %s` has its output", view.ExitCode, view.ID)
	case view.Reason != api.ReasonFinished:
		template.Error = api.Errorf(api.CodeNotRunning, "the build was stopped (%s)", view.Reason)
	case snapshot.State != api.Ready:
		template.Error = cmp.Or(snapshot.Error, api.Errorf(api.CodeUnavailable, "the build's files were not stored"))
	default:
		kind, template.State, template.Snapshot = events.TemplateBuilt, api.Ready, snapshot.ID
	}
	emitTemplate(s, kind, template, build.Spawned)
	// From here on the template alone keeps its files.
	if snapshot.State == api.Ready && !s.isBeingRestored(snapshot.ID) {
		emitSnapshot(s, events.SnapshotRemoved, snapshot, build.Spawned)
	}
}

func (s *step) removeTemplate(request asked) (string, error) {
	var named api.Named
	if err := cmp.Or(api.DecodeRequest(request.Event.Data, &named), mayKeep(request)); err != nil {
		return "", err
	}
	versions, err := s.Catalog.Of(request.Team).Versions(named.Name)
	if err != nil {
		return "", err
	}
	for _, template := range versions {
		if template.State == api.Pending {
			s.events = nil
			return "", api.FieldErrorf(api.CodeConflict, "name", "%s is being built; `godel rm %s` ends that", template.Ref(), template.Build)
		}
		// Without its recipe, any number of versions fit an entry.
		template.Recipe = api.Recipe{Name: template.Name}
		emitTemplate(s, events.TemplateRemoved, template, request.cause)
	}
	return "", nil
}

// provide works out what the spawn's template, snapshot and volumes stand for, and fills in their defaults.
func (s *step) provide(request asked, spawn *api.Spawn) (provision events.Provision, err error) {
	switch shelf := s.Catalog.Of(request.Team); {
	case spawn.From != "":
		snapshot, err := s.readySnapshot(request, "from", spawn.From)
		if err != nil {
			return provision, err
		}
		origin := s.Origins[snapshot.ID]
		provision.Snapshot, provision.Image = snapshot.ID, origin.Image
		spawn.Resources, spawn.Env = spawn.Or(origin.Request.Resources), laidOver(origin.Request.Env, spawn.Env)
		if spawn.Allow == nil && spawn.Secret == nil && spawn.Isolation != api.IsolationNone {
			spawn.Allow, spawn.Secret = origin.Request.Allow, origin.Request.Secret
		}
		if spawn.Repo = origin.Request.Repo; spawn.Push && spawn.Repo == "" {
			return provision, api.Invalidf("push", "snapshot %s was not made from a repository", spawn.From)
		} else if spawn.Push {
			spawn.RepoSecret = cmp.Or(spawn.RepoSecret, origin.Request.RepoSecret)
		}
		takeFilesOf(spawn, snapshot.ID, origin.Request)
	case spawn.Template != "" && spawn.Template != api.DefaultTemplate:
		template, err := shelf.Template(spawn.Template)
		if err == nil && template.State != api.Ready {
			err = api.FieldErrorf(api.CodeConflict, "template", "%s is %s; `godel template get %[1]s` says more", template.Ref(), template.State)
		}
		if err != nil {
			return provision, err
		}
		provision.Snapshot, provision.Image = template.Snapshot, template.Image != ""
		spawn.Template, spawn.Resources, spawn.Env = template.Ref(), spawn.Or(template.Resources), laidOver(template.Env, spawn.Env)
		spawn.Allow, spawn.User = joined(template.Allow, spawn.Allow), cmp.Or(spawn.User, template.User)
	}
	provision.Volumes, err = s.volumeUses(request.Team, spawn.Volume)
	return provision, err
}

// restock tells one node about the pools and volumes that have changed.
func (s *step) restock() {
	for _, node := range s.sortedNodes() {
		if !node.Unstocked {
			continue
		}
		order := control.PoolsOrder{Node: node.Name, RemovedVolumes: node.RemovedVolumes}
		for _, name := range slices.Sorted(maps.Keys(s.Catalog.Teams)) {
			if team := s.Directory.Teams[name]; team.MayUse(node.Backend) {
				order.Pools = append(order.Pools, s.pools(team, node)...)
			}
		}
		order.Pools = order.Pools[:min(len(order.Pools), maxPools)]
		emit(s, control.PoolsCommand, events.Meta{Subject: node.Name}, order)
		return
	}
}

// maxPools keeps an order within a log entry.
const maxPools = 2000

// pools are for each template's latest ready version. A team has at most api.MaxWarmPool in all.
func (s *State) pools(team api.Team, node *Node) (pools []control.Pool) {
	shelf, left := s.Catalog.Of(team.Name), api.MaxWarmPool
	for _, name := range slices.SortedFunc(maps.Keys(shelf.Templates), strings.Compare) {
		if template, _ := shelf.Template(name); template.State == api.Ready && template.WarmPool > 0 && left > 0 {
			size := min(template.WarmPool, left)
			left -= size
			pools = append(pools, control.Pool{Team: team.Name, Snapshot: template.Snapshot, Resources: template.Or(team.Defaults).Or(node.Capabilities.DefaultResources()), Size: size})
		}
	}
	return pools
}

func (s *State) unstockAll() {
	for _, node := range s.Nodes {
		node.Unstocked = true
	}
}
