package contract

import (
	"go/ast"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	routePattern = regexp.MustCompile(`^[A-Z]+ /v1/`)
	placeholder  = regexp.MustCompile(`\{\w+\}`)
)

// routes are the keys of the gateway's table, and the rows of the table that it passes on to a node.
func routes(t *testing.T) []string {
	// These two are in neither table.
	found := []string{"POST /v1/tokens/console", "GET /v1/sandboxes/{sandbox}/metrics"}
	inspect(t, "services/gateway", func(entry *ast.KeyValueExpr) { found = append(found, textOf(entry.Key)) })
	inspect(t, "internal/node", func(row *ast.CompositeLit) {
		if len(row.Elts) > 2 && strings.HasPrefix(textOf(row.Elts[1]), "/") {
			found = append(found, textOf(row.Elts[0])+" /v1/sandboxes/{sandbox}"+textOf(row.Elts[1]))
		}
	})
	found = slices.DeleteFunc(found, func(route string) bool { return !routePattern.MatchString(route) })
	slices.Sort(found)
	return slices.Compact(found)
}

func TestContractOfTheRoutes(t *testing.T) {
	var promises []string
	for _, route := range routes(t) {
		promises = append(promises, placeholder.ReplaceAllString(route, "{}"))
	}
	Keep(t, "routes", promises)
}
