package contract

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	markdownLink = regexp.MustCompile(`\[([^\]]*)\]\(([^):\s]+)\)`)
	functionName = regexp.MustCompile("^`(\\w+)`$")
	notInAnchor  = regexp.MustCompile(`[^\w -]`)
)

// A link to a Go file whose text is `name` must lead to a function of that name, as in CONTRIBUTING.md.
func TestTheDocsLinkToPagesHeadingsAndFunctionsThatExist(t *testing.T) {
	var pages []string
	for _, pattern := range []string{"*.md", "docs/*.md", "docs/*/*.md"} {
		found, err := filepath.Glob(inRepository(t, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, found)
		pages = append(pages, found...)
	}
	for _, page := range pages {
		for _, link := range markdownLink.FindAllStringSubmatch(readText(t, page), -1) {
			target := page
			path, anchor, _ := strings.Cut(link[2], "#")
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			if _, err := os.Stat(target); !assert.NoError(t, err, "%s has %s", page, link[0]) {
				continue
			}
			if anchor != "" {
				assert.Contains(t, anchorsOf(readText(t, target)), anchor, "%s has %s", page, link[0])
			}
			if name := functionName.FindStringSubmatch(link[1]); name != nil && filepath.Ext(target) == ".go" {
				declared := regexp.MustCompile(`\nfunc (\([^)]*\) )?` + name[1] + `[(\[]`)
				assert.True(t, declared.MatchString(readText(t, target)), "%s has %s, but that file has no such function", page, link[0])
			}
		}
	}
}

func readText(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func anchorsOf(page string) (anchors []string) {
	for line := range strings.Lines(page) {
		if strings.HasPrefix(line, "#") {
			title := strings.TrimSpace(notInAnchor.ReplaceAllString(line, ""))
			anchors = append(anchors, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
		}
	}
	return anchors
}
