// Package runs decides on the runs of recursive agents. The rlm service spawns their sandboxes, as any
// client does. It has no I/O and no clock.
package runs

import (
	"cmp"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/rlmruns"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// MaxRuns is how many runs that have not ended a team may have.
const MaxRuns = 1000

// Handler adds to a Decision, and only reads the rest.
type Handler struct {
	*decision.Decision
	Directory *tenancy.Directory
	Registry  *rlmruns.Registry
}

// Draft is a run that has yet to be queued.
type Draft struct {
	Request api.RLM
	order   control.RLMOrder
}

// Prepare reads a request for a run, fills in its defaults, and checks its models, its context and the budgets.
func (h Handler) Prepare(request decision.Request) (*Draft, error) {
	var wanted api.RLM
	if err := request.Decode(&wanted); err != nil {
		return nil, err
	}
	id := api.RLMPrefix + eventwire.DeriveID(request.Team, request.Event.Source, request.Event.ID, h.Now.UnixNano())[:16]
	order := control.RLMOrder{ID: id, Text: wanted.Text, Token: request.Actor.Token}
	wanted.Text, wanted.RLMLimits, wanted.ConfirmAbove = "", wanted.WithDefaults(), cmp.Or(wanted.ConfirmAbove, api.DefaultConfirmAbove)
	if err := h.chooseModels(request.Team, &wanted); err != nil {
		return nil, err
	}
	if err := grantContext(request, wanted.Context, &order); err != nil {
		return nil, err
	}
	if err := h.Directory.CheckBudgets(api.Scopes(request.Settings.Organisation, request.Team, request.Actor.Member), h.Now); err != nil {
		return nil, err
	}
	return &Draft{Request: wanted, order: order}, nil
}

// Queue admits a run, unless the team has too many or it is too large.
func (h Handler) Queue(request decision.Request, draft *Draft) (api.RLMRun, error) {
	open := 0
	for _, run := range h.Registry.Runs {
		if run.View.Team == request.Team && !run.View.State.Ended() {
			open++
		}
	}
	if open >= MaxRuns {
		return api.RLMRun{}, api.Errorf(api.CodeExhausted, "the team may have %d runs that have not ended; try again when some have", MaxRuns)
	}
	view := api.RLMRun{
		ID: draft.order.ID, Organisation: request.Settings.Organisation, Team: request.Team, Member: request.Actor.Member,
		State: api.RLMQueued, Request: draft.Request, CreatedAt: h.Now,
	}
	decision.Emit(h.Decision, events.RLMQueued, about(view, request.Cause), view)
	decision.Emit(h.Decision, control.RLMAdmitted, events.Meta{Subject: view.ID}, draft.order)
	if control.EncodedSize(h.Events...) > 2*api.MaxRequestSize {
		return api.RLMRun{}, api.FieldErrorf(api.CodeTooLarge, "data", "is over the limit of %s as JSON", api.MaxRequestSize)
	}
	return view, nil
}

// Repeat answers a repeated request with its run as it is now.
func (h Handler) Repeat(request decision.Request, id string) {
	view := h.Registry.Runs[id].View
	decision.Emit(h.Decision, events.RLMRepeated, about(view, request.Cause), view)
}

// Confirm lets a run go on that waits because of its cost.
func (h Handler) Confirm(request decision.Request) (api.RLMRun, error) {
	view, err := h.findRun(request)
	switch {
	case err != nil:
		return api.RLMRun{}, err
	case view.State == api.RLMWaiting:
		view.State, view.Request.Confirmed = api.RLMRunning, true
		decision.Emit(h.Decision, events.RLMRunning, about(view, request.Cause), view)
	case view.Request.Confirmed:
		decision.Emit(h.Decision, events.RLMRepeated, about(view, request.Cause), view)
	default:
		return api.RLMRun{}, api.Errorf(api.CodeConflict, "run %s is %s, and waits for no confirmation", view.ID, view.State)
	}
	return view, nil
}

// Cancel has a run stop.
func (h Handler) Cancel(request decision.Request) (api.RLMRun, error) {
	view, err := h.findRun(request)
	if err != nil {
		return api.RLMRun{}, err
	}
	kind := events.RLMRepeated
	if !view.State.Ended() && view.State != api.RLMStopping {
		kind, view.State = events.RLMStopping, api.RLMStopping
	}
	decision.Emit(h.Decision, kind, about(view, request.Cause), view)
	return view, nil
}

func (h Handler) findRun(request decision.Request) (api.RLMRun, error) {
	var target api.Target
	if err := api.DecodeRequest(request.Event.Data, &target); err != nil {
		return api.RLMRun{}, err
	}
	id := cmp.Or(target.ID, request.Event.Subject)
	view := h.Registry.Runs[id].View
	if view.Team != request.Team || !request.Sees(view.Member) {
		return view, rlmruns.NoRun(id)
	}
	return view, nil
}

func about(view api.RLMRun, cause api.Cause) events.Meta {
	return events.Meta{Subject: view.ID, Team: view.Team, Cause: cause}
}

func (h Handler) chooseModels(team string, wanted *api.RLM) error {
	model, err := h.Directory.Model("model", team, wanted.Model)
	if err != nil {
		return err
	}
	sub, err := h.Directory.Model("sub_model", team, cmp.Or(wanted.SubModel, model.Name))
	wanted.Model, wanted.SubModel = model.Name, sub.Name
	return err
}

// grantContext judges a context by its name alone. The service resolves links and checks again.
func grantContext(request decision.Request, context string, order *control.RLMOrder) error {
	switch order.Location = context; {
	case context == "":
	case api.IsBucketURL(context):
		switch granted, err := request.Settings.GrantedBucket(context); {
		case err == nil:
			order.Location = granted
		case !request.HasHost():
			return err
		}
	case !request.HasHost():
		if order.Access = (&api.RepoAccess{Roots: request.Settings.RepoRoots}); order.Access.Check(context) != nil {
			return api.FieldErrorf(api.CodeForbidden, "context", "%.200s is not under one of the team's repo_roots", context)
		}
	}
	return nil
}
