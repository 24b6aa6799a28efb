package godel_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "godel.dev/godel/"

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
		{"a backend of someone else's needs no service of ours", indirect, "pkg/driver", []string{"services", "internal/confine/jail"}},
		{"the clouds' and the models' SDKs are slow to build, so only godeld has them", indirect, "internal/daemon/stack", []string{"internal/daemon/cloudblob", "github.com/aws", "cloud.google.com/go/storage", "k8s.io",
			"github.com/openai", "github.com/anthropics"}},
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

	for from, imports := range indirect {
		if !under(from, "services") {
			continue
		}
		own := strings.Join(strings.Split(from, "/")[:2], "/")
		for _, imported := range imports {
			require.False(t, under(imported, "services") && !under(imported, own),
				"%s imports %s, but services meet only on the bus, so that each can run and scale alone", from, imported)
		}
	}
}
