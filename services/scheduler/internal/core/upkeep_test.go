package core

import (
	"cmp"
	"fmt"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// doUpkeep has these verbs of a script. A start is refused for an outage, or because the backend is full.
//
//	backend NODE BACKEND LEVEL    refuse|full|late|crash|sick|well NODE @SANDBOX    lost NODE
//	need NEED @SANDBOX            verdict VERDICT #ROLLOUT    misplaced BACKEND #ROLLOUT @SANDBOX
func (s *script) doUpkeep(words []string, ref control.Ref) (known bool) {
	switch verb, name := words[0], words[1]; verb {
	case "backend":
		node := keeperNode(name, 20)
		node.Backend, node.Capabilities.Isolations = words[2], map[api.Isolation]api.Limits{api.Isolation(words[3]): {}}
		node.Capacity.CPU, node.Capacity.Memory = 20*api.Core, 40*api.GiB
		s.join(node, nil)
	case "refuse", "full":
		code := map[string]api.Code{"refuse": api.CodeUnavailable, "full": api.CodeExhausted}[verb]
		observe(s.cell, name, control.ObservedEnd, control.EndReport{Ref: ref, Reason: api.ReasonStartFailed, Error: api.Errorf(code, "not now")})
	case "late":
		observe(s.cell, name, control.ObservedStart, control.StartReport{Ref: control.Ref{ID: ref.ID, Generation: 1}})
	case "crash":
		observe(s.cell, name, control.ObservedExit, control.EndReport{Ref: ref, Reason: api.ReasonLost, Error: api.Errorf(api.CodeUnavailable, "gone")})
	case "sick", "well":
		observe(s.cell, name, control.ObservedProbe, control.ProbeReport{Ref: ref, Failure: map[string]string{"sick": "no answer"}[verb]})
	case "lost":
		observe(s.cell, control.HealthNode, control.ObservedLoss, control.LossReport{Node: name})
	case "need":
		observe(s.cell, control.HealthNode, control.ObservedNeed, control.NeedReport{Ref: ref, Need: control.Need(name)})
	case "verdict":
		report := control.StageReport{Rollout: words[2], Revision: s.state.Directory.Rollouts[words[2]].Revision, Verdict: control.Verdict(name)}
		observe(s.cell, control.RolloutNode, control.ObservedStage, report)
	case "misplaced":
		observe(s.cell, control.RolloutNode, control.ObservedMisplaced, control.MisplacedReport{
			Ref: ref, Wanted: api.Migrate{To: name}, Rollout: words[2], Revision: s.state.Directory.Rollouts[words[2]].Revision,
			After: cmp.Or(s.state.Sandboxes[ref.ID].View.Migration, &api.Migration{}).Generation,
		})
	default:
		return false
	}
	return true
}

func describeUpkeep(event events.Event) []string {
	if hop, err := events.FallbackTaken.Data(event); err == nil {
		return []string{hop.From, "to", hop.To, string(hop.Reason)}
	}
	if breaker, err := events.BreakerChanged.Data(event); err == nil {
		return []string{string(breaker.State), "for", cmp.Or(breaker.Team, "all")}
	}
	if override, err := events.IsolationOverridden.Data(event); err == nil {
		return []string{string(override.Floor), "to", string(override.Isolation), "because", override.Reason}
	}
	if view, err := events.SandboxStayed.Data(event); err == nil {
		return []string{fmt.Sprintf("%q", view.Migration.Error.Message)}
	}
	if rollout, err := events.RolloutChanged.Data(event); err == nil {
		return []string{fmt.Sprint(rollout.State, " at ", rollout.Percent)}
	}
	if order, err := control.StopCommand.Data(event); err == nil && order.Interim {
		return []string{"to restart"}
	}
	return nil
}
