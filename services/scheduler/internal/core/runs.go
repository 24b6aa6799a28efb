package core

import (
	"slices"
	"strings"

	"godel.dev/godel/internal/state/placement"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// startRun refuses at once a run whose workers could not be admitted.
func (s *step) startRun(request decision.Request) (outcome, error) {
	draft, err := s.runs().Prepare(request)
	if err != nil {
		return outcome{}, err
	}
	if err := s.checkWorkers(request, &draft.Request); err != nil {
		return outcome{}, err
	}
	return runOutcome(s.runs().Queue(request, draft))
}

func runOutcome(run api.RLMRun, err error) (outcome, error) { return outcome{run: run.ID}, err }

// checkWorkers refuses now what the run's first spawn would be refused for, and settles its template.
func (s *step) checkWorkers(request decision.Request, wanted *api.RLM) error {
	if wanted.Plain {
		return nil
	}
	if template, err := s.Catalog.Of(request.Team).Template(api.RLMTemplate); wanted.Template == "" && err == nil && template.State == api.Ready {
		wanted.Template = api.RLMTemplate
	}
	// Workers are an agent's, whoever asks.
	request.Actor.Agent, request.Actor.Host = true, false
	worker := wanted.Worker("")
	if _, err := applyTeamLimits(request, &worker); err != nil {
		return err
	}
	provision, err := s.resolveSources(request, &worker)
	if err != nil {
		return err
	}
	draft := &placement.Workload{Request: &worker, View: api.Sandbox{Team: request.Team, Member: request.Actor.Member}}
	s.fillDefaults(draft)
	wanted.Template = worker.Template
	if _, err := s.admit(request, 0, worker, nil, provision, draft.Attempts); err != nil || wanted.AllowWrites {
		return err
	}
	if rules := slices.Concat(worker.Allow, request.Settings.Allow); len(rules) > 0 {
		return api.FieldErrorf(api.CodeForbidden, "allow_writes", "the model's code could send data to %.200s; confirm that with --allow-writes", strings.Join(rules, ", "))
	}
	for _, volume := range worker.Volume {
		if !strings.HasSuffix(volume, ":ro") {
			return api.FieldErrorf(api.CodeForbidden, "allow_writes", "the model's code could write to the volume %.200s; add :ro, or confirm that with --allow-writes", volume)
		}
	}
	return nil
}
