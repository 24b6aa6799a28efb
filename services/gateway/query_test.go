package gateway

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestUnknownQueryParametersAreNamed(t *testing.T) {
	mux, refusal := http.NewServeMux(), error(nil)
	for _, pattern := range []string{"GET /v1/sandboxes", "GET /v1/health", "/v1/sandboxes/{sandbox}/{operation}", "/v1/sandboxes/{sandbox}/processes/{rest...}"} {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			refusal = checkingQuery(pattern, func(http.ResponseWriter, *http.Request) error { return nil })(w, r)
		})
	}
	for call, wanted := range map[string]string{
		"GET /v1/sandboxes?team=a&label=b&label=c&all":        "",
		"GET /v1/sandboxes?labels=b":                          `labels: unknown query parameter; did you mean "label"?`,
		"GET /v1/sandboxes?Team=a":                            `Team: unknown query parameter; did you mean "team"?`,
		"GET /v1/sandboxes?state=running":                     "state: unknown query parameter; this route takes all, failed, label, latest, team",
		"GET /v1/sandboxes?team=a;all":                        "query: cannot be read: invalid semicolon separator in query",
		"GET /v1/health?verbose":                              "verbose: unknown query parameter; this route takes none",
		"PUT /v1/sandboxes/sb-1/file?path=a&mode=644":         "",
		"HEAD /v1/sandboxes/sb-1/file?path=a":                 "",
		"GET /v1/sandboxes/sb-1/entries?path=a&dept=2":        `dept: unknown query parameter; did you mean "depth"?`,
		"GET /v1/sandboxes/sb-1/processes/p/output?offset=1":  "",
		"POST /v1/sandboxes/sb-1/processes/p/stdin?closed":    `closed: unknown query parameter; did you mean "close"?`,
		"POST /v1/sandboxes/sb-1/processes/a%2Fb/stdin?close": "",
	} {
		method, target, _ := strings.Cut(call, " ")
		if mux.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, target, nil)); wanted == "" {
			assert.NoError(t, refusal, call)
		} else if assert.EqualError(t, refusal, wanted, call) {
			assert.True(t, api.HasCode(refusal, api.CodeInvalid))
		}
	}
}
