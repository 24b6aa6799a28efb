package snapstore

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func (f *fixture) diff(a, b string) string {
	var out strings.Builder
	require.NoError(f, f.store.Diff(f.Context(), team, a, b, workspace, &out))
	return out.String()
}

func numbered(count int, changed func(line int) bool) string {
	var text strings.Builder
	for line := range count {
		fmt.Fprintln(&text, line, changed(line))
	}
	return text.String()
}

func never(int) bool { return false }

func TestDiffReadsLikeGits(t *testing.T) {
	f := newFixture(t)
	a := files{".git/HEAD": "a", "binary": "\x00a", "gone": "bye\n", "run": "x", "same": noise(1, 500), "text": numbered(9, never)}.dir(t)
	b := files{".git/HEAD": "b", "binary": "\x00b", "new é": "hi", "run": "x", "same": noise(1, 500), "aaa": "", "text": numbered(9, func(line int) bool { return line == 4 })}.dir(t)
	require.NoError(t, errors.Join(os.Chmod(b+"/run", 0o755), os.WriteFile(a+"/.git/shifts", []byte(noise(2, 300)), 0o600)))
	f.capture("a", plain(a))
	f.capture("b", plain(b))
	require.Equal(t, `diff --git a/aaa b/aaa
new file mode 100644
diff --git a/binary b/binary
Binary files a/binary and b/binary differ
diff --git a/gone b/gone
deleted file mode 100644
--- a/gone
+++ /dev/null
@@ -1 +0,0 @@
-bye
diff --git "a/new \303\251" "b/new \303\251"
new file mode 100644
--- /dev/null
+++ "b/new \303\251"`+"\t"+`
@@ -0,0 +1 @@
+hi
\ No newline at end of file
diff --git a/run b/run
old mode 100644
new mode 100755
diff --git a/text b/text
--- a/text
+++ b/text
@@ -2,7 +2,7 @@
 1 false
 2 false
 3 false
-4 false
+4 true
 5 false
 6 false
 7 false
`, f.diff("a", "b"))
	require.Empty(t, f.diff("a", "a"))
	require.True(t, api.HasCode(f.store.Diff(t.Context(), team, "a", "b", "/other", nil), api.CodeNotFound))
	require.True(t, api.HasCode(f.store.Diff(t.Context(), team, "a", "c", workspace, nil), api.CodeNotFound))
}

func TestGitAppliesADiff(t *testing.T) {
	hosttest.RequireProgram(t, "git", "git")
	f := newFixture(t)
	a := files{"to folder": "1\n", "to-file/x": "2\n", "to-link": "3\n", "crlf": "a\r\nb\r\n", "tab\t\"q\"": "4", "empty": "",
		"few": numbered(90, never), "many": numbered(9000, never), "alike": strings.Repeat("a\nb\n", 2000)}.dir(t)
	b := files{"to folder/x": "1\n", "to-file": "2\n", "crlf": "a\r\nc\r\n", "tab\t\"q\"": "4\n", "alike": strings.Repeat("c\nb\n", 2000),
		"few": numbered(95, func(line int) bool { return slices.Contains([]int{0, 7, 15, 50}, line) }), "many": numbered(9000, func(line int) bool { return line%10 == 0 })}.dir(t)
	require.NoError(t, errors.Join(os.Symlink("few", b+"/to-link"), os.Symlink("few", a+"/link"), os.Symlink("any", b+"/link"), os.Chmod(b+"/few", 0o755)))
	f.capture("a", plain(a))
	f.capture("b", plain(b))
	patch := f.diff("a", "b")
	require.NotContains(t, patch, "\n-4321 false\n", "many changes do not become one")

	apply := exec.Command("git", "apply", "--whitespace=nowarn")
	apply.Dir, apply.Stdin, apply.Env = a, strings.NewReader(patch), append(os.Environ(), gittest.Env()...)
	output, err := apply.CombinedOutput()
	require.NoError(t, err, string(output))
	f.capture("applied", plain(a))
	require.Empty(t, f.diff("applied", "b"))
	require.Equal(t, read(t, b, "many"), read(t, a, "many"))
}

func TestDiffSkipsWhatBothShare(t *testing.T) {
	f, base := newFixture(t), manyFiles(1, 100, 20_000).dir(t)
	f.capture("a", Folder{Path: workspace, Dir: files{"new": "a\n"}.dir(t), Lower: []string{base}})
	f.capture("b", Folder{Path: workspace, Dir: files{"new": "b\n"}.dir(t), Lower: []string{base}})
	require.Contains(t, f.diff("a", "b"), "-a\n+b\n")
	require.LessOrEqual(t, f.spy.count("get objects"), 2, "only the base's listing")
}

func TestChangesAreRightAndFewest(t *testing.T) {
	lines := rapid.SliceOfN(rapid.SampledFrom([]string{"a\n", "b\n", "c\n"}), 0, 30)
	rapid.Check(t, func(t *rapid.T) {
		a, b := lines.Draw(t, "a"), lines.Draw(t, "b")
		var out strings.Builder
		writer := bufio.NewWriter(&out)
		writeHunks(writer, a, b)
		require.NoError(t, writer.Flush())
		require.Equal(t, len(a)+len(b)-2*longestCommon(a, b), strings.Count(out.String(), "\n-")+strings.Count(out.String(), "\n+"))

		m := matcher{a: a, b: b}
		m.compare(change{0, len(a), 0, len(b)}, true)
		patched := slices.Clone(a)
		for _, c := range slices.Backward(m.changes) {
			patched = slices.Replace(patched, c.fromA, c.toA, b[c.fromB:c.toB]...)
		}
		require.Equal(t, strings.Join(b, ""), strings.Join(patched, ""))
	})
}

func longestCommon(a, b []string) int {
	row := make([]int, len(b)+1)
	for _, line := range a {
		previous := slices.Clone(row)
		for index := range b {
			if row[index+1] = max(row[index], previous[index+1]); line == b[index] {
				row[index+1] = previous[index] + 1
			}
		}
	}
	return row[len(b)]
}
