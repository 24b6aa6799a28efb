package core

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// MaxRuns is how many runs that have not ended a team may have.
const MaxRuns = 1000

func aboutRun(view api.RLMRun, cause api.Cause) events.Meta {
	return events.Meta{Subject: view.ID, Team: view.Team, Cause: cause}
}

func (s *step) rlmRequested(request asked) (string, error) {
	var wanted api.RLM
	if err := decode(request, &wanted); err != nil {
		return "", err
	}
	id := api.RLMPrefix + eventwire.DeriveID(request.Team, request.Event.Source, request.Event.ID, s.now.UnixNano())[:16]
	order := control.RLMOrder{ID: id, Text: wanted.Text, Token: request.caller.Token}
	wanted.Text, wanted.RLMLimits, wanted.ConfirmAbove = "", wanted.WithDefaults(), cmp.Or(wanted.ConfirmAbove, api.DefaultConfirmAbove)
	owner := api.Sandbox{Organisation: request.team.Organisation, Team: request.Team, Member: request.caller.Member}
	if err := cmp.Or(s.chooseModels(request.Team, &wanted), grantContext(request, wanted.Context, &order), s.overBudget(&owner), s.checkWorkers(request, &wanted)); err != nil {
		return "", err
	}
	open := 0
	for _, run := range s.Runs {
		if run.View.Team == request.Team && !run.View.State.Ended() {
			open++
		}
	}
	if open >= MaxRuns {
		return "", api.Errorf(api.CodeExhausted, "the team may have %d runs that have not ended; try again when some have", MaxRuns)
	}
	view := api.RLMRun{ID: id, Organisation: owner.Organisation, Team: owner.Team, Member: owner.Member, State: api.RLMQueued, Request: wanted, CreatedAt: s.now}
	emit(s, events.RLMQueued, aboutRun(view, request.cause), view)
	if emit(s, control.RLMAdmitted, events.Meta{Subject: id}, order); control.EncodedSize(s.events...) > 2*api.MaxRequestSize {
		s.events = nil
		return "", api.FieldErrorf(api.CodeTooLarge, "data", "is over the limit of %s as JSON", api.MaxRequestSize)
	}
	return id, nil
}

func (s *step) chooseModels(team string, wanted *api.RLM) error {
	model, err := s.Directory.Model("model", team, wanted.Model)
	if err != nil {
		return err
	}
	sub, err := s.Directory.Model("sub_model", team, cmp.Or(wanted.SubModel, model.Name))
	wanted.Model, wanted.SubModel = model.Name, sub.Name
	return err
}

// grantContext judges a context by its name alone. The service resolves links and checks again.
func grantContext(request asked, context string, order *control.RLMOrder) error {
	switch order.Location = context; {
	case context == "":
	case api.IsBucketURL(context):
		granted, err := request.team.GrantedBucket(context)
		if err == nil {
			order.Location = granted
		} else if !isTrusted(request) {
			return err
		}
	case !isTrusted(request):
		if order.Access = (&api.RepoAccess{Roots: request.team.RepoRoots}); order.Access.Check(context) != nil {
			return api.FieldErrorf(api.CodeForbidden, "context", "%.200s is not under one of the team's repo_roots", context)
		}
	}
	return nil
}

// checkWorkers refuses now what the run's first spawn would be refused for, and settles its template.
func (s *step) checkWorkers(request asked, wanted *api.RLM) error {
	if wanted.Plain {
		return nil
	}
	if template, err := s.Catalog.Of(request.Team).Template(api.RLMTemplate); wanted.Template == "" && err == nil && template.State == api.Ready {
		wanted.Template = api.RLMTemplate
	}
	// Workers are an agent's, whoever asks.
	request.caller.Agent = true
	worker := wanted.Worker("")
	_, err := confine(request, &worker)
	if err != nil {
		return err
	}
	provision, err := s.provide(request, &worker)
	if err != nil {
		return err
	}
	draft := &Sandbox{Request: &worker, View: api.Sandbox{Team: request.Team, Member: request.caller.Member}}
	s.fillDefaults(draft)
	wanted.Template = worker.Template
	if _, err := s.admission(request, 0, worker, nil, provision, draft.Attempts); err != nil || wanted.AllowWrites {
		return err
	}
	if rules := slices.Concat(worker.Allow, request.team.Allow); len(rules) > 0 {
		return api.FieldErrorf(api.CodeForbidden, "allow_writes", "the model's code could send data to %.200s; confirm that with --allow-writes", strings.Join(rules, ", "))
	}
	for _, volume := range worker.Volume {
		if !strings.HasSuffix(volume, ":ro") {
			return api.FieldErrorf(api.CodeForbidden, "allow_writes", "the model's code could write to the volume %.200s; add :ro, or confirm that with --allow-writes", volume)
		}
	}
	return nil
}

func (s *step) namedRun(request asked) (api.RLMRun, error) {
	var target api.Target
	if err := api.DecodeRequest(request.Event.Data, &target); err != nil {
		return api.RLMRun{}, err
	}
	id := cmp.Or(target.ID, request.Event.Subject)
	view := s.Runs[id].View
	if view.Team != request.Team || !request.caller.Sees(request.team.Organisation, request.Team, view.Member) {
		return view, rlmruns.NoRun(id)
	}
	return view, nil
}

func (s *step) confirmRLM(request asked) (string, error) {
	view, err := s.namedRun(request)
	switch {
	case err != nil:
		return "", err
	case view.State == api.RLMWaiting:
		view.State, view.Request.Confirmed = api.RLMRunning, true
		emit(s, events.RLMRunning, aboutRun(view, request.cause), view)
	case view.Request.Confirmed:
		emit(s, events.RLMRepeated, aboutRun(view, request.cause), view)
	default:
		return "", api.Errorf(api.CodeConflict, "run %s is %s, and waits for no confirmation", view.ID, view.State)
	}
	return view.ID, nil
}

func (s *step) cancelRLM(request asked) (string, error) {
	view, err := s.namedRun(request)
	if err != nil {
		return "", err
	}
	kind := events.RLMRepeated
	if !view.State.Ended() && view.State != api.RLMStopping {
		kind, view.State = events.RLMStopping, api.RLMStopping
	}
	emit(s, kind, aboutRun(view, request.cause), view)
	return view.ID, nil
}

// reported bills what a run has used since its last report, and moves it on.
func (s *step) reported(report control.RLMReport) {
	run, known := s.Runs[report.ID]
	if !known || run.View.State.Ended() {
		return
	}
	count := control.RLMCount{ID: report.ID, Agents: max(report.Agents, run.View.Agents), Models: map[string]api.RLMUsage{}}
	maps.Copy(count.Models, run.Models)
	for _, model := range slices.Sorted(maps.Keys(report.Models)) {
		before, now := run.Models[model], report.Models[model]
		if now.Calls <= before.Calls || now.Tokens() < before.Tokens() || now.Cost < before.Cost {
			continue
		}
		if count.Models[model] = now; now.Tokens() == before.Tokens() {
			continue
		}
		emit(s, events.UsageRecorded, events.Meta{Subject: report.ID, Team: run.View.Team, Cause: run.Cause}, api.Spent{
			Scope: api.Scope{Organisation: run.View.Organisation, Team: run.View.Team, Member: run.View.Member},
			Spend: api.Spend{
				Item: api.ItemTokens, Quantity: now.Tokens() - before.Tokens(), Cost: now.Cost - before.Cost,
				Label: laidOver(run.View.Request.Label, map[string]string{api.RLMLabel: report.ID, "model": model}),
			},
		})
	}
	view := rlmruns.Counted(run.View, count)
	if view.RLMUsage != run.View.RLMUsage || view.Agents != run.View.Agents {
		emit(s, control.RLMCounted, events.Meta{Subject: report.ID}, count)
	}
	meta, was := aboutRun(view, run.Cause), view.State
	if was == api.RLMQueued || (was == api.RLMWaiting && report.State == api.RLMRunning) {
		view.State = api.RLMRunning
		emit(s, events.RLMRunning, meta, view)
	}
	switch {
	case report.State.Ended():
		view.State, view.EndedAt, view.Answer, view.AnswerBytes, view.Error = report.State, s.now, report.Answer, report.AnswerBytes, report.Error
		emit(s, events.RLMFinished, meta, view)
	case report.State == api.RLMWaiting && view.State == api.RLMRunning && !view.Request.Confirmed:
		view.State = api.RLMWaiting
		emit(s, events.RLMWaiting, meta, view)
	}
}

func (s *step) removeModel(request asked) (string, error) {
	var named api.Named
	if err := api.DecodeRequest(request.Event.Data, &named); err != nil {
		return "", err
	}
	if _, known := s.Directory.Models[named.Name]; !known {
		return "", api.FieldErrorf(api.CodeNotFound, "name", "there is no model %.80q; `godel model ls` lists them", named.Name)
	}
	emit(s, events.ModelRemoved, events.Meta{Team: api.DefaultTeam, Cause: request.cause}, named)
	return "", nil
}
