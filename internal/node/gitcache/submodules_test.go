package gitcache

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

func TestASubmoduleThatIsNotFilledSaysWhy(t *testing.T) {
	t.Parallel()
	library, source, f := gittest.New(t), gittest.New(t), newFixture(t)
	library.AddSubmodule(gittest.New(t), "inner")
	source.AddSubmodule(library, "lib")
	source.AddSubmodule(gittest.New(t), "broken").Write(".git", "gitdir: nowhere")
	source.Git("update-index", "--add", "--cacheinfo", "160000,"+library.Head()+",stray")
	for range 2 {
		// The second commit's content is derived from the first's.
		source.Git("update-ref", "HEAD", source.Git("commit-tree", "-p", "HEAD", "-m", "more", source.Git("write-tree")))
		assert.Equal(t, []string{
			`the submodule "broken" is not filled: its folder in the source is a link, or has a .git that leads to no repository`,
			"the submodule \"lib/inner\" is not filled: it is not initialised in the source; run `git submodule update --init --recursive` there",
			`the submodule "stray" is not filled: .gitmodules has no entry for it`,
		}, f.resolve(source.Dir, "").Warnings())
	}
	assert.Len(t, openFixture(t, f.options.Dir).resolve(source.Dir, "").Warnings(), 3)
	source.In("broken").Write(".git", "gitdir: ../.git/modules/broken")
	assert.Len(t, f.resolve(source.Dir, "").Warnings(), 2)
}

func TestWarningsOfAURLsSubmodulesAreBounded(t *testing.T) {
	t.Parallel()
	source := gittest.New(t)
	source.Commit(".gitmodules", "[submodule \"a\"]\npath = sub00\nurl = ../a\nupdate = none\n[submodule \"b\"]\npath = sub01\n")
	for index := range 13 {
		source.Git("update-index", "--add", "--cacheinfo", fmt.Sprintf("160000,%s,sub%02d", source.Head(), index))
	}
	source.Git("commit", "-m", "links")
	warnings := newFixture(t).resolve(source.URL(), "").Warnings()
	require.Len(t, warnings, 11)
	assert.Contains(t, warnings[0], "update = none")
	assert.Contains(t, warnings[1], "no URL")
	assert.Equal(t, "3 more submodules are not filled", warnings[10])
}
