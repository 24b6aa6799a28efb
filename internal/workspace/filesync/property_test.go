package filesync

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/testkit/gittest"
)

// contentsOf lists what a side's files and links hold.
func (r *rig) contentsOf(side int) (contents []string) {
	for word := range strings.FieldsSeq(r.show(side)) {
		if cut := strings.IndexAny(word, "=>"); cut >= 0 {
			contents = append(contents, word[cut+1:])
		}
	}
	return contents
}

// Each write has a text of its own. It may vanish only if a user overwrote or deleted a copy of it.
func TestRandomEditsConvergeAndNoneIsLost(t *testing.T) {
	t.Parallel()
	top := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		dir, err := os.MkdirTemp(top, "")
		require.NoError(t, err)
		r, wanted, writes := rigIn(t, dir), map[string]bool{}, 0
		r.round.AllowWipe = true
		drawEdit := func() func() {
			writes++
			side, text := rapid.IntRange(0, 1).Draw(t, "side"), fmt.Sprintf("%03d", writes)
			name := strings.Join(rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b"}), 1, 3).Draw(t, "path"), "/")
			words := rapid.SampledFrom([]string{"P=T", "P=T", "P=T P:755", "P>T", "P/", "-P"}).Draw(t, "edit")
			return func() {
				before := r.contentsOf(side)
				r.set(side, strings.NewReplacer("P", name, "T", text).Replace(words))
				after := r.contentsOf(side)
				for _, content := range append(before, text) {
					wanted[content] = slices.Contains(after, content) && (content == text || wanted[content])
				}
			}
		}
		for range rapid.IntRange(1, 4).Draw(t, "rounds") {
			for range rapid.IntRange(0, 5).Draw(t, "edits") {
				drawEdit()()
			}
			r.once(rapid.SampledFrom([]operation{opHash, opRead, opApply}).Draw(t, "moment"), drawEdit())
			_, err := r.try()
			require.NoError(t, err)
		}
		r.before = nil
		r.sync()
		r.bothHave(r.show(local))
		require.Zero(t, r.sync())
		for content, kept := range wanted {
			if kept {
				require.Contains(t, r.contentsOf(local), content)
			}
		}
	})
}

func TestNoLineIsLostWhileBothSidesAppend(t *testing.T) {
	r := newRig(t)
	r.set(local, "log=")
	r.sync()
	probe, err := os.OpenFile(r.path(local, "log"), os.O_WRONLY, 0)
	require.NoError(t, err)
	f, err := openFolder(t.Context(), r.config.Dir)
	require.NoError(t, err)
	seesWriters := place{f.root, "log"}.isOpenForWriting()
	f.close()
	require.NoError(t, probe.Close())
	if !seesWriters {
		t.Skip("this system does not tell who has a file open")
	}

	var written []string
	for turn := range 60 {
		// One side's edit has the other's file replaced, just as that gets a line too.
		var racing sync.WaitGroup
		write := func(side int) {
			line := fmt.Sprintf("<%d-%d>", turn, side)
			file, err := os.OpenFile(r.path(side, "log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
			if err == nil {
				_, _ = file.WriteString(line)
				written = append(written, line)
				_ = file.Close()
			}
		}
		write(turn % 2)
		r.once([]operation{opApply, opRead}[turn%2], func() {
			racing.Go(func() {
				for range 3 * turn {
					_, _ = os.Stat(r.top)
				}
				write(other(turn % 2))
			})
		})
		_, err := r.try()
		racing.Wait()
		require.NoError(t, err)
		r.sync()
	}
	all := r.show(local)
	r.bothHave(all)
	require.Len(t, written, 120)
	for _, line := range written {
		require.Contains(t, all, line)
	}
}

func TestIgnoresWhatGitIgnores(t *testing.T) {
	t.Parallel()
	repo := gittest.Empty(t)
	for _, dir := range []string{"", "a/", "a/a/", "a/b/", "a/b/a/", "b/"} {
		for _, name := range []string{"ab", "b.c", "B1", "a b ", "[a]", "!a", "#", "*", "é"} {
			repo.Write(dir+name, "")
		}
	}
	segment := rapid.SampledFrom([]string{
		"a", "a", "b", "*", "*", "**", "**", "***", "a*", "*b", "*.c", "?", "??", "a**b", "[ab]*", "[!a]*", "[]a]b", "[a-c].?", "[[:upper:]][[:digit:]]",
		`\[a]`, "[a", `\!a`, `\#`, "#", `\*`, `a b\ `, "ab  ", `ab\`, "[^-b]*", "[^/]*", "",
	})
	line := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom([]string{"", "", "", "!", "/", "!/"}).Draw(t, "start") + strings.Join(rapid.SliceOfN(segment, 1, 3).Draw(t, "segments"), "/") +
			rapid.SampledFrom([]string{"\n", "\n", "/\n", "\r\n"}).Draw(t, "end")
	})
	rapid.Check(t, func(t *rapid.T) {
		for _, name := range []string{".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"} {
			repo.Write(name, strings.Join(rapid.SliceOfN(line, 0, 3).Draw(t, name), ""))
		}
		unignored := strings.FieldsFunc(repo.Git("ls-files", "-zo", "--exclude-standard"), func(character rune) bool { return character == 0 })
		for _, below := range []string{"", "a/", "a/b/"} {
			found, err := localSide{ctx: t.Context(), path: filepath.Join(repo.Dir, below)}.scan(nil)
			require.NoError(t, err)
			var ours, gits []string
			for _, each := range found.entries {
				if each.kind == file {
					ours = append(ours, below+each.path)
				}
			}
			gits = slices.DeleteFunc(slices.Clone(unignored), func(name string) bool { return !strings.HasPrefix(name, below) })
			// A folder that git ignores whole is synced if it is asked for by name.
			if below == "" || len(gits) > 0 {
				require.ElementsMatch(t, gits, ours, "below %q", below)
			}
		}
	})
}

func TestNoPatternTakesExponentialTime(t *testing.T) {
	hostile := (*rules)(nil).with([]byte(strings.Repeat("*a", 100)+"b*\n"+strings.Repeat("**/a/", 100)+"b/*"), "", 0)
	require.False(t, hostile.ignores(strings.Repeat("a/", 500)+strings.Repeat("a", 255), false))
}
