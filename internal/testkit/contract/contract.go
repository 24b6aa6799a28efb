// Package contract lets tests hold the code to what it has promised its users: the reference pages
// are current, and nothing that a baseline in testdata lists has gone. `make generate` rewrites
// the pages and adds to the baselines. It never takes a line out of one.
package contract

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var generate = flag.Bool("generate", false, "write the reference pages, and add what is new to the baselines")

// inRepository finds a path that is given from the repository's top.
func inRepository(t testing.TB, path string) string {
	dir, err := os.Getwd()
	require.NoError(t, err)
	for ; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, path)
		}
		require.NotEqual(t, dir, filepath.Dir(dir), "the test runs outside the repository")
	}
}

// Page checks that docs/reference has the page.
func Page(t testing.TB, name, text string) {
	t.Helper()
	path := inRepository(t, "docs/reference/"+name+".md")
	text = "<!-- Written by `make generate`. -->\n\n" + text
	if *generate {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(stored), text, "docs/reference/%s.md is out of date; run `make generate`", name)
}

// Keep checks that each line of a baseline is among the promises that the code makes now.
func Keep(t testing.TB, name string, promises []string) {
	t.Helper()
	relative := "internal/testkit/contract/testdata/" + name + ".txt"
	stored, err := os.ReadFile(inRepository(t, relative))
	if !*generate || !errors.Is(err, fs.ErrNotExist) {
		require.NoError(t, err)
	}
	baseline := strings.FieldsFunc(string(stored), func(letter rune) bool { return letter == '\n' })
	if *generate {
		all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(baseline, promises))))
		require.NoError(t, os.WriteFile(inRepository(t, relative), []byte(strings.Join(all, "\n")+"\n"), 0o644))
	}
	if gone := broken(baseline, promises); len(gone) > 0 {
		t.Errorf("users rely on these, which have changed, gone, or left the docs. If they were never released, take them out of %s.\n%s", relative, strings.Join(gone, "\n"))
	}
}

func broken(baseline, promises []string) []string {
	promises = slices.Sorted(slices.Values(promises))
	return slices.DeleteFunc(slices.Clone(baseline), func(line string) bool {
		_, kept := slices.BinarySearch(promises, line)
		return kept
	})
}

// Row is a line of a Markdown table.
func Row(cells ...string) string {
	escaped := make([]string, len(cells))
	for index, cell := range cells {
		escaped[index] = strings.NewReplacer("|", `\|`, "<", "&lt;").Replace(strings.Join(strings.Fields(cell), " "))
	}
	return "| " + strings.Join(escaped, " | ") + " |\n"
}

// Head begins a table.
func Head(titles ...string) string {
	return "\n" + Row(titles...) + strings.Repeat("|---", len(titles)) + "|\n"
}
