package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

// forms has what each of Godel's errors is to the control plane, and to a Connect call.
var forms = map[api.Code]struct {
	status int
	rpc    string
}{
	api.CodeInvalid:         {http.StatusBadRequest, "invalid_argument"},
	api.CodeTooLarge:        {http.StatusBadRequest, "invalid_argument"},
	api.CodeUnsupported:     {http.StatusBadRequest, "unimplemented"},
	api.CodeUnauthenticated: {http.StatusUnauthorized, "unauthenticated"},
	api.CodeOverBudget:      {http.StatusPaymentRequired, "permission_denied"},
	api.CodeForbidden:       {http.StatusForbidden, "permission_denied"},
	api.CodeOverQuota:       {http.StatusForbidden, "permission_denied"},
	api.CodeNotFound:        {http.StatusNotFound, "not_found"},
	api.CodeNotRunning:      {http.StatusNotFound, "unavailable"},
	api.CodeConflict:        {http.StatusConflict, "already_exists"},
	api.CodeKeyReused:       {http.StatusConflict, "already_exists"},
	api.CodeOutputGone:      {http.StatusGone, "data_loss"},
	api.CodeExhausted:       {http.StatusTooManyRequests, "resource_exhausted"},
	api.CodeRateLimited:     {http.StatusTooManyRequests, "resource_exhausted"},
	api.CodeUnavailable:     {http.StatusServiceUnavailable, "unavailable"},
	api.CodeTimeout:         {http.StatusGatewayTimeout, "deadline_exceeded"},
}

func refuse(status int, format string, args ...any) *e2bwire.Error {
	return &e2bwire.Error{Code: status, Message: fmt.Sprintf(format, args...)}
}

func unsupported(field, instead string) error {
	return api.FieldErrorf(api.CodeUnsupported, field, "Godel does not offer this; %s", instead)
}

// gone is in the words by which clients tell a sandbox that is not running from one that they cannot reach.
func gone(id string) *e2bwire.Error {
	return refuse(http.StatusBadGateway, "The sandbox %.80s was not found", id)
}

func asWire(err error) *e2bwire.Error {
	if own, ok := errors.AsType[*e2bwire.Error](err); ok {
		return own
	}
	if errors.Is(err, context.Canceled) {
		return refuse(http.StatusServiceUnavailable, "the call was broken off")
	}
	fault := api.AsError(err)
	wire := &e2bwire.Error{Code: cmp.Or(forms[fault.Code].status, http.StatusInternalServerError), Message: fault.Message}
	if fault.Code == api.CodeKeyReused {
		wire.ErrorCode = "idempotency_request_mismatch"
	}
	return wire
}

func (c *call) fail(err error) {
	wire := asWire(err)
	switch wire.Code {
	case http.StatusTooManyRequests:
		c.w.Header().Set("Retry-After", "1")
	case http.StatusInternalServerError:
		slog.Error("a call of E2B's API failed", "method", c.r.Method, "route", c.r.Pattern, "error", err)
	}
	_ = c.reply(wire.Code, wire)
}

// asRPC returns nil for nil.
func (c *call) asRPC(err error) *e2bwire.RPCError {
	if own, ok := errors.AsType[*e2bwire.RPCError](err); ok || err == nil {
		return own
	}
	fault := api.AsError(err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		fault.Code = api.CodeTimeout
	case errors.Is(err, context.Canceled):
		fault.Code = api.CodeUnavailable
	case fault.Code == api.CodeNotRunning:
		fault.Message = gone(c.sandbox.publicID).Message + ": " + fault.Message
	}
	return &e2bwire.RPCError{Code: cmp.Or(forms[fault.Code].rpc, "internal"), Message: fault.Message}
}
