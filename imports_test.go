package godel_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "godel.dev/godel/"

// layers has the product's folders, from the top. A package imports only from its own folder and from
// the layers below. So services never import each other: they meet on the bus, and each can run and scale alone.
// A package belongs to the longest entry that it is under, and "/*" stands for each folder inside.
var layers = [][]string{
	{"cmd/*", "examples/*", "pkg/driver/drivermain", "pkg/driver/drivertest"},
	{"internal/testkit"},
	{"internal/daemon", "internal/cli"},
	{"services/*"},
	{"internal/backend"},
	{"internal/node"},
	{"internal/service"},
	{"internal/state"},
	{"pkg/events", "pkg/client", "internal/store", "internal/guest", "internal/node/*"},
	{"internal/wire", "internal/workspace", "internal/confine"},
	{"pkg/driver"},
	{"pkg/api", "internal/base", "deploy"},
}

// layerOf returns a package's folder and its row in layers, or "" for one that is not in the table.
func layerOf(path string) (folder string, layer int) {
	for row, entries := range layers {
		for _, entry := range entries {
			if parent, each := strings.CutSuffix(entry, "*"); each && strings.HasPrefix(path, parent) {
				child, _, _ := strings.Cut(strings.TrimPrefix(path, parent), "/")
				entry = parent + child
			}
			if under(path, entry) && len(entry) > len(folder) {
				folder, layer = entry, row
			}
		}
	}
	return folder, layer
}

func TestImportsPointDown(t *testing.T) {
	product := listImports(t, "Imports")
	delete(product, strings.TrimSuffix(module, "/"))
	for from, imports := range product {
		own, ownLayer := layerOf(from)
		require.NotEmpty(t, own, "%s is in no layer; move it into one of the folders in this file's table", from)
		for _, imported := range imports {
			if _, ours := product[imported]; ours {
				folder, layer := layerOf(imported)
				assert.True(t, folder == own || layer > ownLayer, "%s imports %s, but %s is not below %s", from, imported, folder, own)
			}
		}
	}
}

// listImports maps each of the product's packages to a field of `go list`: Deps or Imports.
func listImports(t *testing.T, field string) map[string][]string {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	list.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := list.Output()
	require.NoError(t, err)
	imports := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "")) {
		words := strings.Fields(line)
		imports[words[0]] = words[1:]
	}
	return imports
}

func under(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

func TestImportRules(t *testing.T) {
	indirect, direct := listImports(t, "Deps"), listImports(t, "Imports")
	const pure = "a fold of the log has no I/O and no randomness"
	impure := []string{"os", "io", "net", "context", "sync", "log", "math/rand", "crypto/rand", "github.com/nats-io"}
	for _, rule := range []struct {
		why       string
		imports   map[string][]string
		from      string
		forbidden []string
	}{
		{"the guest starts with every sandbox, and stays in its memory", indirect, "cmd/godel-guest",
			[]string{"net/http", "crypto/tls", "log/slog", "regexp", "github.com/nats-io", "github.com/spf13"}},
		{"the CLI's start is part of every `godel run`", indirect, "cmd/godel",
			[]string{"github.com/nats-io", "github.com/cloudevents", "services", "pkg/driver", "pkg/events"}},
		{"the CLI reaches a server only through pkg/client", direct, "internal/cli", []string{"net", "internal/wire/httpapi"}},
		{"users of the client should not have to build a server", indirect, "pkg/client", []string{"github.com/nats-io", "services"}},
		{"the guest and the CLI import it", indirect, "pkg/api", []string{"github.com", "golang.org", "net/http"}},
		{"only the program that embeds NATS carries its server", indirect, "pkg/events", []string{"github.com/nats-io/nats-server"}},
		{"the libraries of AWS and Kubernetes are slow to build, so only godeld has them", indirect, "internal/daemon/stack",
			[]string{"internal/daemon/cloudblob", "github.com/aws", "k8s.io"}},
		{"that SDK costs too much to build for the few calls that are needed", indirect, "cmd/godeld",
			[]string{"github.com/openai", "github.com/anthropics", "cloud.google.com/go/storage", "github.com/envoyproxy", "github.com/aws/aws-sdk-go-v2/service/s3",
				"github.com/firecracker-microvm", "github.com/go-openapi", "k8s.io/client-go/kubernetes"}},
		{"only the daemon exports traces", indirect, "internal/service/telemetry",
			[]string{"go.opentelemetry.io/otel/exporters", "go.opentelemetry.io/otel/sdk", "google.golang.org/grpc"}},
		{pure, direct, "services/scheduler/internal/core", impure},
		{pure, direct, "services/scheduler/internal/admin", impure},
		{pure, direct, "services/scheduler/internal/runs", impure},
		{pure, direct, "services/scheduler/internal/decision", impure},
		{pure, direct, "internal/state/placement", impure},
		{pure, direct, "internal/state/ledger", impure},
		{pure, direct, "services/health/internal/policy", impure},
		{pure, direct, "services/rollout/internal/plan", impure},
		{pure, direct, "internal/state/tenancy", impure},
		{pure, direct, "internal/state/catalog", impure},
		{pure, direct, "internal/state/rlmruns", impure},
	} {
		require.Contains(t, rule.imports, rule.from)
		for _, imported := range rule.imports[rule.from] {
			require.False(t, under(imported, rule.forbidden...), "%s imports %s, but %s", rule.from, imported, rule.why)
		}
	}
}

func TestADriverNeedsAlmostNothing(t *testing.T) {
	needed, err := exec.Command("go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./pkg/driver").Output()
	require.NoError(t, err)
	require.Equal(t, []string{module + "pkg/api", module + "pkg/driver"}, strings.Fields(string(needed)), "every backend builds all that the contract imports")
}
