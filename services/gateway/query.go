package gateway

import (
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/base/spelling"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

const (
	ofSandbox = " /v1/sandboxes/{sandbox}"
	ofProcess = ofSandbox + "/processes/{process}"
)

// parameters has the query parameters of each route that takes any.
var parameters = map[string][]string{
	"GET /v1/bus":          {"team"},
	"GET /v1/tokens":       {"team"},
	"GET /v1/audit/replay": {"at", "team"},
	"GET /v1/usage":        {"by", "from", "label", "team", "to"},
	"POST /v1/usage":       {"team"},
	"POST /v1/usage/void":  {"team"},
	"GET /v1/events":       {"after", "follow", "sandbox", "since", "team", "type"},
	"POST /v1/events":      {"team"},

	"PUT /v1/nodes/{name}/drain":    {"force"},
	"DELETE /v1/nodes/{name}/drain": {"force"},

	"GET /v1/snapshots":                     {"sandbox", "team"},
	"GET /v1/snapshots/{name}":              {"team", "verify"},
	"GET /v1/snapshots/{name}/diff/{other}": {"team"},
	"DELETE /v1/snapshots/{name}":           {"team"},
	"POST /v1/templates":                    {"team"},
	"GET /v1/templates":                     {"cache", "team"},
	"GET /v1/templates/{name}":              {"config", "team"},
	"DELETE /v1/templates/{name}":           {"team"},
	"POST /v1/volumes":                      {"team"},
	"GET /v1/disk":                          {"team"},
	"GET /v1/volumes":                       {"team"},
	"DELETE /v1/volumes/{name}":             {"team"},

	"POST /v1/rlm":               {"team", "wait"},
	"GET /v1/rlm":                {"limit", "team"},
	"GET /v1/rlm/{run}":          {"wait"},
	"DELETE /v1/rlm/{run}":       {"wait"},
	"POST /v1/rlm/{run}/confirm": {"wait"},

	"GET /v1/secrets":           {"team"},
	"PUT /v1/secrets/{name}":    {"host", "plain_http", "team", "unbound"},
	"DELETE /v1/secrets/{name}": {"team"},
	"POST /v1/keyring":          {"stage"},

	"POST /v1/sandboxes":                         {"team", "wait"},
	"GET /v1/sandboxes":                          {"all", "failed", "label", "latest", "team"},
	"GET /v1/counts":                             {"label", "team"},
	"GET" + ofSandbox:                            {"wait"},
	"DELETE" + ofSandbox:                         {"discard", "grace", "wait"},
	"POST" + ofSandbox + "/pulled":               {"wait"},
	"POST" + ofSandbox + "/snapshots":            {"team"},
	"POST" + ofSandbox + "/fork":                 {"team", "wait"},
	"POST" + ofSandbox + "/restore":              {"team", "wait"},
	"POST" + ofSandbox + "/migrate":              {"wait"},
	"POST" + ofSandbox + "/ports/{port}/preview": {"ttl"},
	"GET" + ofSandbox + "/logs":                  {"follow", "generation", "offset", "stream"},

	"POST" + ofSandbox + "/processes": {"stream"},
	"GET" + ofSandbox + "/processes":  {"values"},
	"GET" + ofProcess + "/output":     {"offset", "stream"},
	"GET" + ofProcess + "/terminal":   {"offset"},
	"POST" + ofProcess + "/stdin":     {"close"},

	"GET" + ofSandbox + "/file":     {"path"},
	"PUT" + ofSandbox + "/file":     {"mode", "path"},
	"GET" + ofSandbox + "/tree":     {"path"},
	"PUT" + ofSandbox + "/tree":     {"path"},
	"GET" + ofSandbox + "/entry":    {"path"},
	"PATCH" + ofSandbox + "/entry":  {"path"},
	"DELETE" + ofSandbox + "/entry": {"path"},
	"GET" + ofSandbox + "/entries":  {"depth", "path"},
	"POST" + ofSandbox + "/folder":  {"path"},
	"POST" + ofSandbox + "/move":    {"path", "to"},
	"GET" + ofSandbox + "/watch":    {"path", "recursive"},
}

// checkingQuery refuses the parameters that a route would ignore. A filter with a slip in its name
// would otherwise select everything.
func checkingQuery(pattern string, serve httpapi.Handler) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.URL.RawQuery != "" {
			if err := checkQuery(r.URL.RawQuery, parameters[routeOf(pattern, r)]); err != nil {
				return err
			}
		}
		return serve(w, r)
	}
}

// routeOf fills in what the patterns of calls that are passed on to a node leave open.
func routeOf(pattern string, r *http.Request) string {
	if !strings.HasPrefix(pattern, "/") {
		return pattern
	}
	filled := strings.NewReplacer("{operation}", r.PathValue("operation"), "{rest...}", "{process}/"+path.Base(r.PathValue("rest"))).Replace(pattern)
	return strings.Replace(r.Method, http.MethodHead, http.MethodGet, 1) + " " + filled
}

func checkQuery(raw string, known []string) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return api.Invalidf("query", "cannot be read: %.200s", err.Error())
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if slices.Contains(known, name) {
			continue
		}
		field := strings.ToValidUTF8(name[:min(len(name), 64)], "")
		if near := spelling.Nearest(strings.ToLower(name), known); near != "" {
			return api.Invalidf(field, "unknown query parameter; did you mean %q?", near)
		} else if len(known) == 0 {
			return api.Invalidf(field, "unknown query parameter; this route takes none")
		}
		return api.Invalidf(field, "unknown query parameter; this route takes %s", strings.Join(known, ", "))
	}
	return nil
}
