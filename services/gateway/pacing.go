package gateway

import (
	"net/http"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// largeBody is the size from which a request's body counts towards its team's budget.
const largeBody = 32 << 10

// smallAnswers are the GET routes that never wait for their team's budget.
var smallAnswers = []string{"GET /v1/health", "GET /v1/status", "GET /v1/caller", "GET /v1/sandboxes/{sandbox}"}

// paced counts the calls that can move much data towards their team's budget. The others, such as a
// spawn, a stop or a signal, go on however many of the team's clients have stalled.
func paced(pattern string, serve httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		pool, isInput := teamOf(callerOf(r)), strings.HasSuffix(r.PathValue("rest"), "/stdin")
		counts := r.ContentLength < 0 || r.ContentLength > largeBody
		switch {
		case isInput:
			// Input can wait for commands to read it, and connections for servers. Neither holds up other calls.
			httpapi.BePatient(r.Context())
			pool = "input of " + pool
		case strings.HasSuffix(pattern, "{port}"):
			pool, counts = "ports of "+pool, true
		case r.Method == http.MethodGet:
			counts = counts || !slices.Contains(smallAnswers, pattern)
		default:
			counts = counts || strings.HasSuffix(pattern, "/processes") || slices.Contains([]string{"exec", "sync"}, r.PathValue("operation"))
		}
		if counts {
			if err := httpapi.Admit(r.Context(), pool, httpapi.TeamBudget); err != nil {
				return err
			}
		}
		return serve(w, r)
	}
}

// teamOf names whose share a caller's calls count towards: its team's, its organisation's or the operator's.
func teamOf(caller api.Caller) string { return caller.Organisation + "/" + caller.Team }
