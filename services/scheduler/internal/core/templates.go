package core

import (
	"cmp"
	"slices"
	"time"

	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// BuildStartTimeout leaves a build time to fetch a large image.
const BuildStartTimeout = time.Hour

// setupScript shows each command before it runs, and ends at the first that fails.
const setupScript = `for step; do printf '+ %s\n' "$step" >&2; /bin/sh -ec "$step"; done`

// templateRequested queues the job whose files, if it succeeds, become the template's.
func (s *step) templateRequested(request decision.Request) error {
	var wanted api.NewTemplate
	if err := request.Decode(&wanted); err != nil {
		return err
	}
	if err := refuseAgents(request); err != nil {
		return err
	}
	base, err := s.baseOf(request, &wanted.Recipe)
	if err != nil {
		return err
	}
	template := api.Template{Recipe: wanted.Recipe, Team: request.Team, Version: 1, State: api.Pending, CreatedAt: s.now}
	if versions := s.Catalog.Of(request.Team).Templates[wanted.Name]; len(versions) > 0 {
		latest := versions[len(versions)-1]
		if !wanted.Rebuild && latest.State != api.Broken && (latest.Cache && wanted.Cache || decision.SameJSON(latest.Recipe, wanted.Recipe)) {
			if !latest.ExpiresAt.IsZero() {
				latest.ExpiresAt = s.now.Add(api.Retention)
			}
			emitTemplate(s, events.TemplateUnchanged, latest, request.Cause)
			return nil
		}
		template.Version = latest.Version + 1
	}
	spawn := api.Spawn{
		Command: append([]string{"/bin/sh", "-ec", setupScript, "setup"}, wanted.Setup...), Template: template.Ref(), Env: wanted.Env,
		Allow: union(wanted.Allow, wanted.SetupAllow), Secret: wanted.SetupSecret,
		Resources: wanted.Resources, Stdin: wanted.Stdin, User: wanted.User, Backend: wanted.Backend, Isolation: wanted.Isolation,
	}
	if len(wanted.Command) > 0 {
		spawn.Command, spawn.Workdir = wanted.Command, "/"
	}
	if wanted.Config != nil && wanted.Image == "" {
		return api.Invalidf("config", "only a template with an image has one")
	}
	if err := wanted.Checkout.AddTo(&spawn); err != nil {
		return err
	}
	if _, err := applyTeamLimits(request, &spawn); err != nil {
		return err
	}
	s.fillDefaults(&placement.Workload{Request: &spawn, View: api.Sandbox{Team: request.Team}})
	var access *api.RepoAccess
	if !request.HasHost() {
		access = &api.RepoAccess{Roots: request.Settings.RepoRoots, URLs: request.Settings.RepoURLs, Images: request.Settings.Images}
	}
	if err := access.CheckImage(wanted.Image); err != nil && wanted.From == "" && wanted.Image != api.ScratchImage {
		return err
	}
	build, err := s.admit(request, 0, spawn, access, events.Provision{Snapshot: base, Image: wanted.Image != "", Recipe: &wanted.Recipe}, events.PlacementAttempts{})
	if err != nil {
		return err
	}
	// The recipe is in the entry three times.
	if encoded, _ := api.Marshal(wanted); len(encoded) > int(api.MaxRequestSize/2) {
		return api.FieldErrorf(api.CodeTooLarge, "setup", "a recipe may have %s", api.MaxRequestSize/2)
	}
	template.Build = build.ID
	emitTemplate(s, events.TemplateRequested, template, request.Cause)
	emit(s, events.SandboxQueued, about(build.Sandbox, request.Cause), build)
	return nil
}

// baseOf returns the snapshot of the template that a recipe builds on, if any, and lays the recipe over that one's.
func (s *step) baseOf(request decision.Request, recipe *api.Recipe) (snapshot string, err error) {
	if recipe.From == "" {
		return "", nil
	}
	base := api.Spawn{Template: recipe.From, Resources: recipe.Resources, Env: recipe.Env, Allow: recipe.Allow, User: recipe.User}
	provision, err := s.resolveSources(request, &base)
	template, _ := s.Catalog.Of(request.Team).Template(base.Template)
	recipe.From, recipe.Image = base.Template, template.Image
	recipe.Env, recipe.Allow, recipe.User = base.Env, base.Allow, base.User
	// A cache has the limits of whichever build came first.
	if !template.Cache {
		recipe.Resources = base.Resources
	}
	return provision.Snapshot, err
}

// refuseAgents guards templates and volumes, which are the whole team's.
func refuseAgents(request decision.Request) error {
	if request.Actor.Agent {
		return api.Errorf(api.CodeForbidden, "an agent's token can use the team's templates and volumes, but not change them")
	}
	return nil
}

func emitTemplate(s *step, kind events.Type[api.Template], template api.Template, cause api.Cause) {
	emit(s, kind, events.Meta{Subject: template.Build, Team: template.Team, Cause: cause}, template)
}

// finishBuild gives a template the outcome of its job, which has just ended as view.
func (s *step) finishBuild(build *Sandbox, view api.Sandbox) {
	template, err := s.Catalog.Of(view.Team).Template(view.Template)
	if err != nil || template.Build != view.ID {
		return
	}
	snapshot := s.finalSnapshot(build)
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
	if template.Cache {
		template.ExpiresAt = s.now.Add(api.Retention)
	}
	emitTemplate(s, kind, template, build.SpawnCause)
	// From here on the template alone keeps its files.
	if snapshot.State == api.Ready && !s.isBeingRestored(snapshot.ID) {
		emitSnapshot(s, events.SnapshotRemoved, snapshot, build.SpawnCause)
	}
}

func (s *step) removeTemplate(request decision.Request) error {
	var named api.Named
	if err := api.DecodeRequest(request.Event.Data, &named); err != nil {
		return err
	}
	if err := refuseAgents(request); err != nil {
		return err
	}
	versions, err := s.Catalog.Of(request.Team).Versions(named.Name)
	if err != nil {
		return err
	}
	for _, template := range versions {
		if template.State == api.Pending {
			return api.FieldErrorf(api.CodeConflict, "name", "%s is being built; `godel rm %s` ends that", template.Ref(), template.Build)
		}
		s.dropTemplate(template, request.Cause)
	}
	return nil
}

func (s *step) dropTemplate(template api.Template, cause api.Cause) {
	// Without its recipe, any number of versions fit an entry.
	template.Recipe = api.Recipe{Name: template.Name, Cache: template.Cache}
	emitTemplate(s, events.TemplateRemoved, template, cause)
}

// sweepTemplates removes some of those that have expired.
func (s *step) sweepTemplates() bool {
	isDue := func(expiry time.Time) bool { return !expiry.IsZero() && !sweepTime(expiry).After(s.now) }
	if !isDue(s.Catalog.NextExpiry) {
		return false
	}
	var expired []api.Template
	s.Catalog.EachTemplate(func(template api.Template) {
		if isDue(template.ExpiresAt) {
			expired = append(expired, template)
		}
	})
	slices.SortFunc(expired, func(a, b api.Template) int { return cmp.Compare(a.Build, b.Build) })
	for _, template := range expired[:min(len(expired), sweepBatch)] {
		s.dropTemplate(template, api.Cause{})
	}
	return len(expired) > 0
}
