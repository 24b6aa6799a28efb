package filesync

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
)

func TestWhatBecomesOfTwoChanges(t *testing.T) {
	for name, test := range map[string]struct{ base, one, another, wanted, ifSwapped string }{
		"new files":                     {"", "a=1 d/e/", "b=2 l>/no/where", "a=1 b=2 d/e/ l>/no/where", ""},
		"an edit of the same size":      {"a=1", "a=2", "", "a=2", ""},
		"deletions":                     {"a=1 d/e/f=2 l>a", "-a -d", "-l", "", ""},
		"a rename":                      {"d/a=1", "-d e/a=1", "", "e/a=1", ""},
		"a mode":                        {"a=1", "a:750", "", "a=1 a:750", ""},
		"a mode and an edit":            {"a=1", "a:755", "a=22", "a=22 a:755", ""},
		"a link's target":               {"l>a", "l>b", "", "l>b", ""},
		"kinds":                         {"a=1 b>x c/d=2 e=3", "a/x=4 b=5 c>x e>x", "", "a/x=4 b=5 c>x e>x", ""},
		"the same edit":                 {"a=1", "a=2 b=3", "a=2 b=3", "a=2 b=3", ""},
		"two edits":                     {"a=1", "a=2", "a=3", "a=2 a~=3", "a=3 a~=2"},
		"two new files":                 {"", "a=2", "a>x", "a=2 a~>x", "a>x a~=2"},
		"an edit and a deletion":        {"a=1", "-a", "a=2", "a=2", ""},
		"work in a deleted folder":      {"d/e/a=1 d/b=2", "-d", "d/e/new=3", "d/e/new=3", ""},
		"work in a replaced folder":     {"d/a=1 d/b=2", "d=file", "d/a=3", "d/a=3 d~=file", ""},
		"a new file and a new folder":   {"", "d=file", "d/a=1", "d/a=1 d~=file", ""},
		"an edit and a folder in place": {"d=1", "d=2", "d/a=3", "d/a=3 d~=2", ""},
		"names that are not text":       {"", "\xff\x01=1 日本/*=2", "", "日本/*=2 \xff\x01=1", ""},
	} {
		for side := range 2 {
			t.Run(fmt.Sprint(name, " ", side), func(t *testing.T) {
				r := newRig(t)
				if os.WriteFile(filepath.Join(r.top, "\xff"), nil, 0o600) != nil && strings.Contains(test.one, "\xff") {
					t.Skip("the file system takes only UTF-8")
				}
				r.set(local, test.base)
				r.sync()
				r.set(side, test.one)
				r.set(other(side), test.another)
				r.round.AllowWipe = true
				report := r.sync()
				wanted := test.wanted
				if side == remote && test.ifSwapped != "" {
					wanted = test.ifSwapped
				}
				r.bothHave(wanted)
				assert.Len(t, report.Conflicts, strings.Count(wanted, "~"))
				assert.Zero(t, r.sync())
			})
		}
	}
}

func TestAFirstSyncLeavesAUmaskAlone(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=1 a:664 run=2 run:775")
	r.set(remote, "a=1 a:644 run=2")
	assert.Equal(t, Report{Sent: []string{"run"}}, r.sync())
	r.set(remote, "a=22")
	r.sync()
	info, err := os.Stat(r.path(local, "a"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o664, info.Mode())
}

func TestOnlyChangesTravel(t *testing.T) {
	r := newRig(t)
	for index := range 200 {
		r.set(local, fmt.Sprintf("d/%d=%s", index, strings.Repeat("x", 1000)))
	}
	session, err := Open(r.config)
	require.NoError(t, err)
	defer session.Close()
	sync := func() (report Report) {
		r.traffic = 0
		require.NoError(t, session.Sync(t.Context(), Round{}, &report))
		return report
	}
	assert.EqualValues(t, 200_000, sync().Bytes)
	// Once the files are too old to change unseen, a round is one short request.
	for deadline := time.Now().Add(time.Minute); r.traffic > len(r.config.Path)+100; {
		require.Zero(t, sync())
		require.True(t, time.Now().Before(deadline), "a round still takes %d bytes", r.traffic)
	}

	info, err := os.Stat(r.path(remote, "d/7"))
	require.NoError(t, err)
	r.set(remote, "d/7="+strings.Repeat("y", 1000)+" d/8="+strings.Repeat("x", 1000))
	require.NoError(t, os.Chtimes(r.path(remote, "d/7"), info.ModTime(), info.ModTime()))
	report := sync()
	assert.Equal(t, Report{Received: []string{"d/7"}, Bytes: 1000, Trash: report.Trash}, report)
}

func TestAnEditDuringASyncIsKept(t *testing.T) {
	for name, test := range map[string]struct {
		side            int
		planned, during string
		wanted          string
	}{
		"where a push goes":           {local, "a=mine", "a=late", "a=mine a~=late keep=1"},
		"where a pull goes":           {remote, "a=theirs", "a=late", "a=late a~=theirs keep=1"},
		"of a file to be deleted":     {local, "-a", "a=late", "a=late keep=1"},
		"of a local file likewise":    {remote, "-a new=1", "a=late", "a=late keep=1 new=1"},
		"that makes the same name":    {remote, "new=theirs", "new=late", "a=base keep=1 new=late new~=theirs"},
		"that puts a link in the way": {local, "d/e/f=1", "d>..", "a=base d/e/f=1 d~>.. keep=1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.set(local, "a=base keep=1")
			r.sync()
			r.set(test.side, test.planned)
			r.once([]operation{opApply, opRead}[test.side], func() { r.set(other(test.side), test.during) })
			r.sync()
			r.bothHave(test.wanted)
			assert.NoDirExists(t, filepath.Join(r.top, "e"))
		})
	}
}

func TestAnEditThatPassesTheCheckIsKept(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=late")
	f, err := openFolder(t.Context(), r.config.Dir)
	require.NoError(t, err)
	defer f.close()
	// As if it had been made between the check of the stamp and the rename.
	at := place{f.root, "a"}
	seen, err := at.look(time.Now())
	require.NoError(t, err)
	seen.content = "the hash of what it was"
	_, err = f.discard(at, change{seen: seen})
	require.NoError(t, err)
	assert.Equal(t, "a~=late", r.show(local))
}

func TestABrokenTransferIsTakenUpAgain(t *testing.T) {
	r := newRig(t)
	large := strings.Repeat("x", 3*bufferSize)
	r.set(remote, "a=1 b="+large+" c=3")
	r.edit = func(wanted operation, answer []byte) []byte {
		if wanted == opRead {
			return answer[:len(answer)/2]
		}
		return answer
	}
	report, err := r.try()
	require.Error(t, err)
	assert.Equal(t, []string{"a"}, report.Received)
	assert.Equal(t, "a=1", r.show(local))
	r.edit = nil
	r.set(remote, "a=2")
	assert.Empty(t, r.sync().Conflicts)
	r.bothHave("a=2 b=" + large + " c=3")
}

func TestAnEmptiedSideWipesNothing(t *testing.T) {
	var entries strings.Builder
	for index := range 2 * manyFiles {
		fmt.Fprintf(&entries, " many/%d=1", index)
	}
	many := entries.String()
	for name, test := range map[string]struct{ base, accident string }{
		"all":             {"a=1", "-a"},
		"all but hidden":  {".gitignore=x a=1 d/b=2", "-a -d"},
		"most of many":    {"a=1" + many, "-many"},
		"the folder gone": {"a=1", "-."},
	} {
		for side := range 2 {
			t.Run(fmt.Sprint(name, " ", side), func(t *testing.T) {
				r := newRig(t)
				r.set(local, test.base)
				r.sync()
				whole := r.show(local)
				r.set(side, test.accident)
				_, err := r.try()
				assert.ErrorContains(t, err, "--reset copies")
				assert.Equal(t, whole, r.show(other(side)))
				r.config.Reset = true
				r.sync()
				r.bothHave(whole)
			})
		}
	}
}

func TestDeletionsAreJudgedOnceTheyStop(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=1 b=2 c=3")
	r.sync()
	rest := []string{"-a", "-b", "-c", ""}
	r.before = func(wanted operation) {
		if wanted == opScan && len(rest) > 0 {
			r.set(remote, rest[0])
			rest = rest[1:]
		}
	}
	r.round.Settle = time.Nanosecond
	_, err := r.try()
	assert.ErrorContains(t, err, "would delete 3")
}

func TestANewGenerationsOlderFilesAreNoEdits(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=new b=1 c=1")
	r.sync()
	r.set(remote, "a=old -b")
	r.set(local, "c=2")
	r.round.Generation++
	r.sync()
	r.bothHave("a=new a~=old b=1 c=2")
}

func TestIgnoredFilesStayWhereTheyAre(t *testing.T) {
	r := newRig(t)
	gittest.At(t, r.config.Dir).Git("init", "--template=")
	require.NoError(t, os.WriteFile(r.config.IgnoreFile, []byte("*.swp"), 0o644))
	r.set(local, ".git/info/exclude=private .gitignore=*.log|build/ d/.gitignore=!keep.log d/keep.log=1 d/x.log=2 private=3 a.swp=4 e/f=5 e/y.log=6")
	r.set(remote, "theirs.log=7 build/out=8 d/private=9 .git/config=10 d/.GIT/hooks/x=11")
	assert.Equal(t, Report{Sent: []string{".gitignore", "d/.gitignore", "d/keep.log", "e", "e/f"}, Bytes: 23}, r.sync())

	r.set(remote, "-e")
	r.set(local, "-d")
	r.round.AllowWipe = true
	r.sync()
	assert.Zero(t, r.sync())
	assert.FileExists(t, r.path(local, "e/y.log"))
	assert.Equal(t, ".git/config=10 .gitignore=*.log|build/ build/out=8 d/.GIT/hooks/x=11 d/private=9 theirs.log=7", r.show(remote))
}

func TestTheSandboxCannotUnignoreASecret(t *testing.T) {
	for _, trick := range []string{".gitignore=", "-.gitignore", "d/.gitignore=!.env", ".gitignore/"} {
		t.Run(trick, func(t *testing.T) {
			r := newRig(t)
			r.set(local, ".gitignore=.env d/.env=secret d/a=1")
			r.sync()
			r.set(remote, trick)
			r.sync()
			assert.Equal(t, Report{Withheld: []string{"d/.env"}}, r.sync())
			assert.NotContains(t, r.show(remote), "secret")
		})
	}
}

func TestWhatCannotBeReadIsNotDeleted(t *testing.T) {
	r := newRig(t)
	r.set(local, "d/a=1 b=2")
	r.sync()
	r.set(remote, "d/.gitignore=")
	require.NoError(t, os.Truncate(r.path(remote, "d/.gitignore"), maxIgnoreFile+1))
	report, err := r.try()
	require.NoError(t, err)
	assert.Equal(t, Report{Problems: []Problem{{"d", ".gitignore: file too large"}}}, report)
	r.set(remote, "-d/.gitignore -d/a")
	assert.Equal(t, []string{"d/a"}, r.sync().DeletedLocally)
}

func TestNothingThatASandboxSaysLandsOutside(t *testing.T) {
	aFile, aDirectory := entry{kind: file, mode: 0o644, size: 1}, entry{kind: directory, mode: 0o755}
	for name, entries := range map[string][]listed{
		"a parent":        {{"../escaped", aFile}},
		"an absolute one": {{"/escaped", aFile}},
		"git's folder":    {{".git", aDirectory}, {".git/config", aFile}},
		"git's, on macOS": {{".G\u200Cit", aDirectory}},
		"below a link":    {{"l", entry{kind: link, content: ".."}}, {"l/escaped", aFile}},
		"twice":           {{"l", entry{kind: link, content: ".."}}, {"l", aDirectory}, {"l/escaped", aFile}},
		"setuid":          {{"a", entry{kind: file, mode: 0o4755}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.edit = func(operation, []byte) []byte {
				var lie strings.Builder
				to := newEncoder(&lie)
				to.text("digest")
				to.listing(listing{entries: entries})
				_ = to.Flush()
				return []byte(lie.String())
			}
			_, err := r.try()
			assert.ErrorContains(t, err, "malformed")
			assert.Empty(t, r.show(local))
		})
	}
}

func TestTheBaseIsCheckedAndLocked(t *testing.T) {
	r := newRig(t)
	r.set(local, "a=1")
	r.sync()
	session, err := Open(r.config)
	require.NoError(t, err)
	_, err = r.try()
	assert.ErrorContains(t, err, "another `godel sync`")
	require.NoError(t, session.Close())

	whole, err := os.ReadFile(session.store.path())
	require.NoError(t, err)
	for _, damaged := range []string{"", string(whole[:len(whole)-1]), strings.Replace(string(whole), "base 1", "base 2", 1)} {
		require.NoError(t, os.WriteFile(session.store.path(), []byte(damaged), 0o600))
		_, err = r.try()
		assert.ErrorContains(t, err, "damaged or from another version")
	}
	r.config.Dir = r.top
	_, err = r.try()
	assert.ErrorContains(t, err, "overlaps Godel's own state")
}
