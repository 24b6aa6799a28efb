package rlmstore

import (
	"fmt"
	"maps"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
)

// Tree is the fold of a journal.
type Tree struct {
	// Records counts them, so that a reader can tell whether there is news.
	Records int
	// Starts counts how often the run has begun since its last reply.
	Starts int
	agents map[string]*api.RLMAgent
	// children is by the parent's id.
	children map[string][]string
	// failures is by agent, with its descendants'.
	models, failures map[string]api.RLMUsage
}

func parentOf(agent string) string { return agent[:max(strings.LastIndexByte(agent, '.'), 0)] }

func brief(text string) string { return fmt.Sprintf("%.300s", text) }

func (t *Tree) apply(record Record) {
	if t.Records++; t.agents == nil {
		t.agents, t.children, t.models = map[string]*api.RLMAgent{}, map[string][]string{}, map[string]api.RLMUsage{}
		t.failures = map[string]api.RLMUsage{}
	}
	agent := t.agents[record.Agent]
	if record.Call != nil {
		t.Starts = 0
	} else if record.Begin != nil && record.Agent == FirstAgent {
		t.Starts++
	}
	switch {
	case record.Begin != nil && agent == nil:
		t.agents[record.Agent] = &api.RLMAgent{
			ID: record.Agent, State: api.RLMRunning, Query: brief(record.Begin.Query), Model: record.Begin.Model,
			ContextBytes: record.Begin.ContextBytes, StartedAt: record.At,
		}
		t.children[parentOf(record.Agent)] = append(t.children[parentOf(record.Agent)], record.Agent)
	case agent == nil:
	case record.Begin != nil:
		agent.State, agent.Error, agent.EndedAt = api.RLMRunning, "", time.Time{}
	case record.Place != nil:
		agent.Sandbox, agent.Borrowed, agent.ReadyAt = record.Place.Sandbox, record.Place.Borrowed, record.At
	case record.Call != nil:
		agent.Turns = max(agent.Turns, record.Turn)
		t.bill(agent, record.Call)
	case record.Failure != nil:
		unbilled := api.RLMUsage{Calls: 1, Cost: record.Failure.Most}
		if sent := record.Failure.Sent; sent != nil {
			t.bill(agent, sent)
			unbilled = api.RLMUsage{Cost: record.Failure.Most - sent.Cost}
		}
		for id := agent.ID; id != ""; id = parentOf(id) {
			t.failures[id] = t.failures[id].Plus(unbilled)
		}
	case record.End != nil:
		if agent.State, agent.Answer, agent.EndedAt = record.End.State, brief(record.End.Answer), record.At; record.End.Error != nil {
			agent.Error = record.End.Error.Message
		}
		t.abandon(agent.ID, record.At)
	}
}

func (t *Tree) bill(agent *api.RLMAgent, call *Call) {
	t.models[call.Model] = t.models[call.Model].Plus(call.RLMUsage)
	for ; agent != nil; agent = t.agents[parentOf(agent.ID)] {
		agent.RLMUsage = agent.Plus(call.RLMUsage)
	}
}

// abandon ends the descendants that a restart has cut off, and that their parent did not ask for again.
func (t *Tree) abandon(parent string, at time.Time) {
	for _, id := range t.children[parent] {
		if child := t.agents[id]; !child.State.Ended() {
			child.State, child.EndedAt = api.RLMCanceled, at
			t.abandon(id, at)
		}
	}
}

// Agent returns one agent, or else an empty one.
func (t *Tree) Agent(id string) api.RLMAgent {
	if agent := t.agents[id]; agent != nil {
		return *agent
	}
	return api.RLMAgent{}
}

// Charged is what counts towards the limits of an agent and its descendants: failed calls too.
func (t *Tree) Charged(id string) api.RLMUsage { return t.Agent(id).Plus(t.failures[id]) }

// Children counts an agent's own.
func (t *Tree) Children(id string) int { return len(t.children[id]) }

// Size counts the agents.
func (t *Tree) Size() int { return len(t.agents) }

// Models is what the run has used of each model.
func (t *Tree) Models() map[string]api.RLMUsage { return maps.Clone(t.models) }

// Agents lists each agent before its children.
func (t *Tree) Agents() []api.RLMAgent {
	agents := make([]api.RLMAgent, 0, len(t.agents))
	var add func(parent string)
	add = func(parent string) {
		for _, id := range t.children[parent] {
			agents = append(agents, *t.agents[id])
			add(id)
		}
	}
	add("")
	return agents
}
