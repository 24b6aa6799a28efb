package control

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// What the scheduler and the rlm service tell each other.
var (
	// RLMAdmitted follows RLMQueued.
	RLMAdmitted = define[RLMOrder](eventwire.KindInternal, "rlm.admitted")
	RLMCounted  = define[RLMCount](eventwire.KindInternal, "rlm.counted")
	ObservedRLM = define[RLMReport](eventwire.KindObservation, "observed.rlm")
)

// RLMOrder is what the service needs beside a run's request.
type RLMOrder struct {
	ID   string `json:"id"`
	Text string `json:"text,omitempty"`
	// Location is the context, with the options of its grant.
	Location string `json:"location,omitempty"`
	// Access is nil if any path may be read.
	Access *api.RepoAccess `json:"access,omitempty"`
	// Token is the id of the one that asked. The run ends with it.
	Token string `json:"token,omitempty"`
}

// RLMCount is all that a run has used so far, so that a repeat of it adds nothing.
type RLMCount struct {
	ID     string                  `json:"id"`
	Agents int                     `json:"agents"`
	Models map[string]api.RLMUsage `json:"models,omitempty"`
}

// RLMReport says where a run stands.
type RLMReport struct {
	RLMCount
	State       api.RLMState `json:"state"`
	Answer      string       `json:"answer,omitempty"`
	AnswerBytes int          `json:"answer_bytes,omitempty"`
	Error       *api.Error   `json:"error,omitempty"`
}
