package control

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// What the scheduler records for itself and the other services.
var (
	NodeJoined       = define[Inventory](eventwire.KindInternal, "node.joined")
	NodeChanged      = define[api.Node](eventwire.KindInternal, "node.changed")
	KeyUsed          = define[KeyUse](eventwire.KindInternal, "key.used")
	TokenStored      = define[TokenRecord](eventwire.KindInternal, "token.stored")
	FairShareChanged = define[FairShare](eventwire.KindInternal, "turns.changed")
	InputRead        = define[Cursors](eventwire.KindInternal, "input.read")
)

// TokenRecord is a token with its hash, which stays out of the teams' streams.
type TokenRecord struct {
	api.Token
	Hash string `json:"hash"`
}

// FairShare is the scheduler's record of which teams are owed capacity.
type FairShare struct {
	// Lead is how far each waiting team has been ahead of its share, or behind it.
	Lead map[string]float64 `json:"lead,omitempty"`
	// Reserved is the queued sandbox for which room is being gathered.
	Reserved string `json:"reserved,omitempty"`
}

// KeyUse records the outcome that repeats of a request get.
type KeyUse struct {
	// Key is a digest of team, source and id; Digest is one of the verb and the data.
	Key      string     `json:"key"`
	Digest   string     `json:"digest"`
	Sandbox  string     `json:"sandbox,omitempty"`
	Snapshot string     `json:"snapshot,omitempty"`
	Run      string     `json:"run,omitempty"`
	Error    *api.Error `json:"error,omitempty"`
}

// Cursors are the last stream sequences that the scheduler has acted on.
type Cursors struct {
	Requests     map[string]uint64 `json:"requests,omitempty"`
	Observations uint64            `json:"observations,omitempty"`
}
