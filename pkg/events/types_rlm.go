package events

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Requests about recursive agents. Models are set by ApplyRequest.
var (
	RLMRequest         = define[api.RLM](eventwire.KindRequest, "rlm")
	ConfirmRLMRequest  = define[api.Target](eventwire.KindRequest, "rlm-confirm")
	CancelRLMRequest   = define[api.Target](eventwire.KindRequest, "rlm-cancel")
	RemoveModelRequest = define[api.Named](eventwire.KindRequest, "model-rm")
)

// Facts about them.
var (
	RLMQueued = define[api.RLMRun](eventwire.KindFact, "rlm.queued")
	// RLMRunning comes when the run begins, and again when it is confirmed.
	RLMRunning  = define[api.RLMRun](eventwire.KindFact, "rlm.running")
	RLMWaiting  = define[api.RLMRun](eventwire.KindFact, "rlm.waiting")
	RLMStopping = define[api.RLMRun](eventwire.KindFact, "rlm.stopping")
	// RLMFinished is the last fact of every run, however it ended.
	RLMFinished = define[api.RLMRun](eventwire.KindFact, "rlm.finished")
	// RLMRepeated answers a request whose effect was there already, with the run as it is now.
	RLMRepeated = define[api.RLMRun](eventwire.KindFact, "rlm.repeated")

	ModelConfigured = define[api.Model](eventwire.KindFact, "model.configured")
	ModelRemoved    = define[api.Named](eventwire.KindFact, "model.removed")
)
