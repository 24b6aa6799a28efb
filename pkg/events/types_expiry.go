package events

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// TTLRequest is answered by SandboxReconfigured, or by RequestRepeated if it changes nothing.
var TTLRequest = define[api.ChangeTTL](eventwire.KindRequest, "ttl")
