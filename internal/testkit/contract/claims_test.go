package contract

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachSecurityClaimNamesTestsThatExist(t *testing.T) {
	declaration, declared := regexp.MustCompile(`(?:\nfunc |\{Name: ")([A-Z]\w+)`), map[string]bool{}
	for _, dir := range []string{"internal", "pkg", "services", "tests/e2e", "tests/chaos"} {
		require.NoError(t, filepath.WalkDir(inRepository(t, dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || (!strings.HasSuffix(path, "_test.go") && !strings.HasPrefix(entry.Name(), "cases_")) {
				return err
			}
			source, err := os.ReadFile(path)
			for _, match := range declaration.FindAllSubmatch(source, -1) {
				declared[string(match[1])] = true
			}
			return err
		}))
	}
	page, err := os.ReadFile(inRepository(t, "docs/security.md"))
	require.NoError(t, err)
	_, claims, _ := strings.Cut(string(page), "\n### Sandbox to host")
	names := regexp.MustCompile("`([A-Z][A-Za-z0-9]*[a-z][A-Za-z0-9]*)`").FindAllStringSubmatch(claims, -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		assert.True(t, declared[name[1]], "there is no test %s", name[1])
	}
}
