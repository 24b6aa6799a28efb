package api

import (
	"encoding/json"
	"io"
)

// Health is a gateway's answer about itself.
type Health struct {
	Version string `json:"version"`
	Nodes   []Node `json:"nodes"`
	// Breakers are those that are not closed, and that hold for the caller.
	Breakers []Breaker `json:"breakers,omitempty"`
}

// BusAccess is how a team reaches the bus.
type BusAccess struct {
	Team string `json:"team"`
	// NATSURL has the team's credentials in it.
	NATSURL string `json:"nats_url"`
	// Token is the gateway token of the team's service member, who acts with those credentials too.
	Token string `json:"token"`
}

// TeamStatus is a team's settings with what it uses now.
type TeamStatus struct {
	Team
	Standing
}

// OrganisationStatus is an organisation's settings with what it uses now.
type OrganisationStatus struct {
	Organisation
	Standing
}

// Standing is how a scope stands against its caps.
type Standing struct {
	Sandboxes int  `json:"sandboxes"`
	Queued    int  `json:"queued"`
	CPU       CPU  `json:"cpu"`
	Memory    Size `json:"memory"`
	Disk      Size `json:"disk"`
	// Storage is what counts towards a team's max_storage.
	Storage         Size `json:"storage,omitempty"`
	BudgetExhausted bool `json:"budget_exhausted"`
	// BudgetWarning says that a budget of the scope, or of one of its members, has no price that could reach it.
	BudgetWarning string `json:"budget_warning,omitempty"`
	// WebhookSecret signs the scope's webhooks. Only an admin is shown it.
	WebhookSecret string `json:"webhook_secret,omitempty"`
}

// ErrorResponse is the body of every HTTP response with a status of 400 or more.
type ErrorResponse struct {
	Error *Error `json:"error"`
}

// ReadError reads the body of such a response. One that is not Godel's, such as a proxy's, is
// described by its status.
func ReadError(status int, body io.Reader) *Error {
	var response ErrorResponse
	if json.NewDecoder(io.LimitReader(body, 64<<10)).Decode(&response) == nil && response.Error != nil {
		return response.Error
	}
	const badGateway = 502
	if status >= badGateway {
		return Errorf(CodeUnavailable, "the server answered with status %d", status)
	}
	return Errorf(CodeInternal, "the server answered with status %d and not as Godel does; check its URL", status)
}
