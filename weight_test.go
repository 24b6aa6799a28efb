package godel_test

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// maxDependencyLines is a little above what there is. Before you raise it, measure a first build as docs/developing.md says.
const maxDependencyLines = 1_050_000

// The time of a first build follows the lines that are compiled, which unlike a time can be counted exactly.
func TestDependenciesStayLight(t *testing.T) {
	const files = `{{if and .Module (not .Module.Main)}}{{range .GoFiles}}{{$.Module.Path}} {{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	output, err := exec.Command("go", "list", "-deps", "-f", files, "./cmd/...").Output()
	require.NoError(t, err)
	total, byModule := 0, map[string]int{}
	for line := range strings.Lines(string(output)) {
		name, path, _ := strings.Cut(strings.TrimSpace(line), " ")
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		count := bytes.Count(source, []byte("\n"))
		total += count
		byModule[name] += count
	}
	t.Logf("%d lines in %d modules", total, len(byModule))
	require.Positive(t, total)
	require.LessOrEqual(t, total, maxDependencyLines, "lines by module: %v", byModule)
}
