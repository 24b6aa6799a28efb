package rlmstore

import (
	"fmt"
	"time"

	"godel.dev/godel/pkg/api"
)

// Record is one line of a journal. It has one of Begin, Place, Call, Failure, Block and End.
type Record struct {
	// Agent comes first, so that a reader can pass over other agents' lines.
	Agent string `json:"agent"`
	// Key finds it again when the agent comes to the same point a second time. The last with a key counts.
	Key string    `json:"key,omitempty"`
	At  time.Time `json:"at"`
	// Turn is set for an agent's own call of its model, and for the blocks of that reply.
	Turn int `json:"turn,omitempty"`

	Begin   *Begin        `json:"begin,omitempty"`
	Place   *Place        `json:"place,omitempty"`
	Call    *Call         `json:"call,omitempty"`
	Failure *Failure      `json:"failure,omitempty"`
	Block   *api.RLMBlock `json:"block,omitempty"`
	End     *End          `json:"end,omitempty"`
}

// Begin is an agent's start, or its start again.
type Begin struct {
	Query        string `json:"query"`
	Model        string `json:"model"`
	ContextBytes int64  `json:"context_bytes"`
}

// Place says where an agent's REPL has become ready.
type Place struct {
	Sandbox  string `json:"sandbox"`
	Borrowed bool   `json:"borrowed,omitempty"`
}

// Call is a model's reply, which has been paid for.
type Call struct {
	Model string `json:"model"`
	Text  string `json:"text"`
	Cut   bool   `json:"cut,omitempty"`
	api.RLMUsage
}

// Failure is a call that brought no reply.
type Failure struct {
	// Error is what the code was told, and is told again when it runs again. A call that was cut off has none.
	Error *api.Error `json:"error,omitempty"`
	// Most is what it may have cost, which counts towards the run's limits but is not billed.
	Most api.Money `json:"most,omitempty"`
	// Sent is billed: an estimate of the prompt of a call that was cut off.
	Sent *Call `json:"sent,omitempty"`
}

// End is how an agent ended.
type End struct {
	State  api.RLMState `json:"state"`
	Answer string       `json:"answer,omitempty"`
	Error  *api.Error   `json:"error,omitempty"`
}

// FirstAgent is the id of the agent that gets the run's query.
const FirstAgent = "1"

// TurnKey is the key of an agent's own call in a turn.
func TurnKey(agent string, turn int) string { return fmt.Sprint(agent, " turn ", turn) }

// BlockKey is the key of a block of that turn, counted from 0.
func BlockKey(agent string, turn, index int) string {
	return fmt.Sprint(TurnKey(agent, turn), " block ", index)
}

// EndKey is the key of an agent's End.
func EndKey(agent string) string { return agent + " end" }
