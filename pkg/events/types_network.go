package events

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Requests and facts about the network and secrets.
var (
	AllowRequest = define[api.ChangeRules](eventwire.KindRequest, "allow")
	// SecretRequest and RemoveSecretRequest only have a change logged. The gateway has made it, since a
	// value never goes on the bus.
	SecretRequest       = define[api.Secret](eventwire.KindRequest, "secret")
	RemoveSecretRequest = define[api.Named](eventwire.KindRequest, "secret-rm")

	// SandboxReconfigured says that a sandbox's own rules, its headers or its expiry have changed.
	SandboxReconfigured = define[api.Sandbox](eventwire.KindFact, "sandbox.reconfigured")
	NetworkDecided      = define[api.NetworkDecisions](eventwire.KindFact, "network.decided")
	SecretSet           = define[api.Secret](eventwire.KindFact, "secret.set")
	SecretRemoved       = define[api.Named](eventwire.KindFact, "secret.removed")
)
