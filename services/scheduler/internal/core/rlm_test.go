package core

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/runs"
)

func cellWithModels(t *testing.T) *cell {
	c := newCell(t)
	observe(c, "n", control.ObservedInventory, control.Inventory{Node: keeperNode("n", 10)})
	c.apply(`{"teams":[{"name":"red","budget":10,"repo_roots":["/data"],"buckets":["s3://logs/red/?region=eu"]},{"name":"open","allow":["pypi"]}],
		"models":[{"name":"big","provider":"openai","secret":"K"},{"name":"small","provider":"anthropic","secret":"K","teams":["red"]}]}`)
	return c
}

// told does something, and lists the facts that follow, each with what tells it apart.
func (c *cell) told(do func()) string {
	before := len(c.log)
	do()
	c.requireValid(before)
	c.state = c.reloaded()
	var facts []string
	for _, event := range c.log[before:] {
		fact := events.ShortName(event.Type)
		if rejection, err := events.RequestRejected.Data(event); err == nil {
			fact = rejection.Message
		} else if spent, err := events.UsageRecorded.Data(event); err == nil {
			fact = fmt.Sprint(spent.Scope, " ", spent.Label["model"], " ", spent.Quantity, " $", spent.Cost)
		}
		if control.IsFact(event) {
			facts = append(facts, fact)
		}
	}
	return strings.Join(facts, ", ")
}

func (c *cell) asks(team, verb, data string) string {
	return c.told(func() { c.request(team, verb, fmt.Sprint("request-", c.sent), data) })
}

func (c *cell) lastOrder() (last control.RLMOrder) {
	for _, event := range c.log {
		_ = control.RLMAdmitted.With(event, func(order control.RLMOrder) { last = order })
	}
	return last
}

func TestRunsAreAdmitted(t *testing.T) {
	c := cellWithModels(t)
	c.request("red", "volume", "v", `{"name":"out"}`)
	for data, outcome := range map[string]string{
		`"model":""`:                                  "none is the default",
		`"model":"big","sub_model":"tiny"`:            `sub_model: there is no model "tiny"`,
		`"model":"big","max_depth":-1`:                "max_depth: ",
		`"model":"big","context":"/data/../etc"`:      "not under one of the team's repo_roots",
		`"model":"big","context":"gs://logs/red"`:     "not under one of the team's buckets",
		`"model":"big","template":"none"`:             "there is no template",
		`"model":"big","isolation":"vm"`:              "isolation: ",
		`"model":"big","allow":["pypi"]`:              "allow: ",
		`"model":"big","volume":["out:/o"]`:           "could write to the volume",
		`"model":"big","volume":["out:/o:ro"]`:        "rlm.queued",
		`"model":"small","context":"/data/logs"`:      "rlm.queued",
		`"model":"big","isolation":"vm","plain":true`: "rlm.queued",
	} {
		assert.Contains(t, c.asks("red", "rlm", `{"query":"q",`+data+`}`), outcome, data)
	}
	c.asks("red", "rlm", `{"query":"q","model":"big","context":"s3://logs/red/2026/"}`)
	assert.Equal(t, "s3://logs/red/2026/?region=eu", c.lastOrder().Location)
	c.asks(api.DefaultTeam, "rlm", `{"query":"q","context":"/etc"}`)
	assert.Nil(t, c.lastOrder().Access)
	assert.Equal(t, api.DefaultRLMLimits, c.state.Runs[c.lastOrder().ID].View.Request.RLMLimits)

	assert.Contains(t, c.asks("open", "rlm", `{"query":"q"}`), "could send data to pypi", "the team's own rules count too")
	assert.Equal(t, "rlm.queued", c.asks("open", "rlm", `{"query":"q","allow_writes":true}`))
	assert.Contains(t, c.asks("open", "rlm", `{"query":"q","model":"small"}`), "there is no model")
	c.spend("red", 10*api.Dollar, 10*api.Dollar)
	assert.Contains(t, c.asks("red", "rlm", `{"query":"q","model":"big","plain":true}`), "has spent its budget")

	for range runs.MaxRuns - 1 {
		c.request(api.DefaultTeam, "rlm", fmt.Sprint(c.sent), `{"query":"q","plain":true}`)
	}
	assert.Contains(t, c.asks(api.DefaultTeam, "rlm", `{"query":"q"}`), "may have 1000 runs")
}

func TestRunIsBilledOnceAndEndsOnce(t *testing.T) {
	c := cellWithModels(t)
	request := func() { c.request("red", "rlm", "key", `{"query":"q","model":"big","text":"input"}`) }
	require.Equal(t, "rlm.queued", c.told(request))
	id := c.lastOrder().ID
	target := fmt.Sprintf(`{"id":%q}`, id)
	reports := func(state api.RLMState, big, small int) string {
		used := func(calls int) api.RLMUsage {
			return api.RLMUsage{Calls: calls, InputTokens: int64(10 * calls), Cost: api.Money(calls) * api.Dollar}
		}
		count := control.RLMCount{ID: id, Agents: 1, Models: map[string]api.RLMUsage{"big": used(big), "small": used(small)}}
		return c.told(func() {
			observe(c, control.RLMNode, control.ObservedRLM, control.RLMReport{RLMCount: count, State: state})
		})
	}
	assert.Equal(t, "rlm.repeated", c.told(request))
	assert.Equal(t, "member red/service big 10 $1, rlm.running", reports(api.RLMRunning, 1, 0))
	assert.Contains(t, c.asks("red", "rlm-confirm", target), "waits for no confirmation")
	assert.Equal(t, "member red/service big 20 $2, member red/service small 10 $1, rlm.waiting", reports(api.RLMWaiting, 3, 1))
	assert.Empty(t, reports(api.RLMWaiting, 3, 1)+reports(api.RLMWaiting, 1, 0), "repeated and late reports add nothing")
	assert.Equal(t, "rlm.running", reports(api.RLMRunning, 3, 1), "the call that waited has gone")
	assert.Equal(t, "rlm.waiting", reports(api.RLMWaiting, 3, 1))
	assert.Contains(t, c.asks("open", "rlm-confirm", target)+c.asks("open", "rlm-cancel", target), "there is no run")
	assert.Equal(t, "rlm.running", c.asks("red", "rlm-confirm", target))
	assert.Equal(t, "rlm.repeated", c.asks("red", "rlm-confirm", target))
	assert.Empty(t, reports(api.RLMWaiting, 3, 1))
	assert.Equal(t, "rlm.stopping", c.asks("red", "rlm-cancel", target))
	assert.Equal(t, "member red/service small 10 $1, rlm.finished", reports(api.RLMCanceled, 3, 2))
	assert.Empty(t, reports(api.RLMSucceeded, 4, 2))
	assert.Equal(t, "rlm.repeated", c.asks("red", "rlm-cancel", target))
	assert.Equal(t, 5*api.Dollar, c.state.Runs[id].View.Cost)
	assert.Zero(t, c.state.Runs[id].Order, "its input is not kept")

	c.wait(api.Retention + time.Hour)
	c.told(request)
	assert.NotContains(t, c.state.Runs, id)
}

func TestModelsAreConfigured(t *testing.T) {
	c := cellWithModels(t)
	sets := func(name string) string {
		return c.told(func() {
			c.apply(`{"models":[{"name":"` + name + `","provider":"openai","secret":"K","default":true}]}`)
		})
	}
	assert.Equal(t, "model.configured, config.applied", sets("big"))
	assert.Equal(t, "config.applied", sets("big"))
	sets("other")
	c.asks("red", "rlm", `{"query":"q"}`)
	assert.Equal(t, "other", c.state.Runs[c.lastOrder().ID].View.Request.SubModel, "only the newest default is one")

	removes := func(name string) string {
		return c.told(func() {
			c.requestAs(&tenancy.Operator, api.DefaultTeam, "model-rm", fmt.Sprint(c.sent), `{"name":"`+name+`"}`)
		})
	}
	assert.Contains(t, c.asks("red", "model-rm", `{"name":"big"}`), "only an admin")
	assert.Equal(t, "model.removedmodel.removed", removes("big")+removes("other"))
	assert.Contains(t, removes("big"), "there is no model")
	assert.Contains(t, c.asks("open", "rlm", `{"query":"q"}`), "the team has no model")
	for number := range api.MaxModels - 1 {
		c.apply(fmt.Sprintf(`{"models":[{"name":"m%d","provider":"openai","secret":"K"}]}`, number))
	}
	assert.Contains(t, sets("more"), "there may be 200 models")
}
