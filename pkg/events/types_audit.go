package events

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Facts about what changes no state, and so is known only to the gateway or the node that did it.
var (
	FileRead    = define[api.Call](eventwire.KindFact, "file.read")
	FileWritten = define[api.Call](eventwire.KindFact, "file.written")
	// FileChanged is a removal, a move, a new folder, or a new mode or time.
	FileChanged = define[api.Call](eventwire.KindFact, "file.changed")
	// SignalSent is a signal to a command, or its cancellation.
	SignalSent      = define[api.Call](eventwire.KindFact, "signal.sent")
	PortConnected   = define[api.Call](eventwire.KindFact, "port.connected")
	PreviewCreated  = define[api.Call](eventwire.KindFact, "preview.created")
	CredentialsRead = define[api.Call](eventwire.KindFact, "credentials.read")
	KeyringChanged  = define[api.Call](eventwire.KindFact, "keyring.changed")
	AccessDenied    = define[api.Call](eventwire.KindFact, "access.denied")
	SecretUsed      = define[api.SecretUse](eventwire.KindFact, "secret.used")
)
