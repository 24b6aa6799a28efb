package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func TestWhatComesFromTheHost(t *testing.T) {
	t.Parallel()
	hosttest.Require(t, hostIsolation == api.IsolationProcess, "isolation process", "see `godel doctor`")
	s := upStack(t)
	home, repo := gittest.At(t, s.dir), gittest.New(t)
	home.WriteScript("bin/helper", `echo "$MODE $KEY $(cat ~/.helper/settings) $*"`)
	withHelper := "PATH=" + home.Path("bin") + ":" + os.Getenv("PATH")

	s.run("copies and .env files", func(t *testing.T, s *stack) {
		repo.Write("src/.env", "A=file\nB=file\nC=file\n", "src/more.env", "B=\"${A} again\"\n", "src/bad.env", "A=1\nB='2\n")
		home.Write("outside", "outside\n")
		s = s.in(repo.Path("src"))
		ended := s.try("run", "--repo", ".", "--ref", "HEAD", "--copy", ".env", "--copy", home.Path("outside"), "--copy", "~/outside:~/inside",
			"--env-file", ".env", "--env-file", "more.env", "-e", "C=flag", "--", "sh", "-c", `cat .env ../outside ~/inside; echo "$A, $B, $C"`)
		assert.Equal(t, "A=file\nB=file\nC=file\noutside\noutside\nfile, file again, flag\n", ended.stdout)
		assert.Empty(t, ended.stderr, "a copy is no work to pull")
		s.fails(api.ExitGodelFailed, "there is no file or folder "+repo.Path("src/gone"), "run", "--copy", "gone", "--", "true")
		s.fails(api.ExitGodelFailed, "bad.env:2: B: its ' is never closed", "run", "--env-file", "bad.env", "--", "true")
	})

	s.run("errors name the cure", func(t *testing.T, s *stack) {
		s = s.with(withHelper).in(repo.Dir)
		s.fails(api.ExitNotFound, "--tool helper", "run", "--", "helper")
		s.fails(api.ExitNotFound, "--tool helper", "run", "--", "sh", "-c", "helper")
		s.fails(api.ExitNotFound, "--tool helper", "exec", s.spawn(), "--", "helper")
		assert.Contains(t, s.try("spawn", "--", "helper").stderr, "--tool helper")
		assert.NotContains(t, s.try("run", "--", "sh", "-c", "nowhere").stderr, "--tool")
		s.fails(api.ExitGodelFailed, "`--mount "+home.Path("bin")+":/src`", "run", "-v", home.Path("bin")+":/src", "--", "true")
		s.fails(1, "`--repo "+repo.Dir+"`", "spawn", "-v", repo.Dir+":/src")
		s.fails(1, "--repo already gives", "spawn", "--repo", ".", "-v", repo.Dir+":/src")
	})

	s.run("a preset of the user's", func(t *testing.T, s *stack) {
		const file = `
tool: helper
install: make install
keys:
  - {secret: KEY, hosts: [one.example.com], description: the usual one}
  - {secret: TOKEN, hosts: [two.example.com]}
env: {MODE: preset}
home_files: {.helper/settings: set}
`
		home.Write(".config/godel/presets/mine.yaml", file)
		assert.Equal(t, file, s.godel("preset", "get", "mine"))
		assert.Regexp(t, `(?s)claude .*codex .*gemini .*mine .*opencode `, s.godel("preset", "ls"))
		s.fails(1, `did you mean "claude"?`, "spawn", "--preset", "claud")
		assert.Equal(t, `godel: helper is not on PATH; install it:
godel:   make install
godel: the agent has no key; store one of these:
godel:   godel secret set KEY --host one.example.com   # the usual one
godel:   godel secret set TOKEN --host two.example.com
`, s.try("spawn", "--preset", "mine").stderr)

		s = s.with(withHelper)
		setKey := func(args ...string) {
			require.Zero(t, s.feed("hush", append([]string{"secret", "set"}, args...)...).code)
		}
		setKey("KEY")
		s.fails(1, "bound to no host", "spawn", "--preset", "mine")
		setKey("KEY", "--host", "other.example.com")
		s.fails(1, "bound to other.example.com", "spawn", "--preset", "mine")
		assert.Regexp(t, `^flag godel-secret-KEY-\w+ set word\n$`, s.godel("run", "--preset", "mine", "--allow", "other.example.com", "-e", "MODE=flag", "--", "helper", "word"))
		setKey("TOKEN", "--host", "two.example.com")
		assert.Equal(t, "preset  set", strings.TrimSpace(s.feed("", "run", "-i", "--preset", "mine").stdout))
		sandbox := s.get(s.spawn("--preset", "mine"))
		assert.Equal(t, [][]string{nil, {"TOKEN"}, {"two.example.com"}}, [][]string{sandbox.Command, sandbox.Secrets, sandbox.Allow})
		s.fails(api.ExitGodelFailed, "usage:", "run", "--preset", "mine")

		home.Write(".config/godel/presets/mine.yaml", file+"alow: [npm]\n")
		s.fails(1, `mine.yaml:9: unknown key "alow"`, "spawn", "--preset", "mine")
	})
}
