// Package gittest makes real git repositories for tests, apart from the user's git configuration.
package gittest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// Env returns the variables that hide the host's git configuration.
func Env() []string {
	return []string{"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_COUNT=0", "XDG_CONFIG_HOME=" + os.DevNull}
}

// Isolate hides the host's git configuration from the code under test too. Call it in TestMain.
func Isolate() {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "GIT_") || name == "EMAIL" {
			_ = os.Unsetenv(name)
		}
	}
	for _, variable := range Env() {
		name, value, _ := strings.Cut(variable, "=")
		_ = os.Setenv(name, value)
	}
}

// Repo is a folder in which a test runs git. Its methods fail the test on any error.
type Repo struct {
	t   testing.TB
	Dir string
}

// At returns a Repo for an existing folder.
func At(t testing.TB, dir string) *Repo { return &Repo{t: t, Dir: dir} }

// Folder returns a new, empty folder that is not a repository yet.
func Folder(t testing.TB) *Repo {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	return At(t, dir)
}

// Empty returns a repository with no commits, on the branch main. Options go to `git init`.
func Empty(t testing.TB, options ...string) *Repo {
	t.Helper()
	r := Folder(t)
	r.Git(append([]string{"init", "--template="}, options...)...)
	return r
}

// New returns a repository with one commit, of README.md and src/main.go.
func New(t testing.TB, options ...string) *Repo {
	t.Helper()
	r := Empty(t, options...)
	r.Commit("README.md", "hello\n", "src/main.go", "package main\n")
	return r
}

// Clone returns a clone. Options go to `git clone`.
func (r *Repo) Clone(options ...string) *Repo {
	r.t.Helper()
	clone := Folder(r.t)
	clone.Git(append(append([]string{"clone", "--template="}, options...), r.URL(), ".")...)
	return clone
}

// Worktree returns a linked work tree on a new branch.
func (r *Repo) Worktree(branch string) *Repo {
	r.t.Helper()
	linked := Folder(r.t)
	r.Git("worktree", "add", "-b", branch, linked.Dir)
	return linked
}

// In returns a Repo for a folder inside this one, such as a submodule.
func (r *Repo) In(name string) *Repo { return At(r.t, r.Path(name)) }

// Path returns the absolute path of a name in the folder.
func (r *Repo) Path(name string) string { return filepath.Join(r.Dir, name) }

// URL returns the file URL.
func (r *Repo) URL() string { return "file://" + r.Dir }

// Try runs git, and returns its stdout and stderr without the last newline.
func (r *Repo) Try(args ...string) (stdout, stderr string, err error) {
	settings := []string{
		"-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main",
		"-c", "protocol.file.allow=always", "-c", "maintenance.auto=false", "-c", "core.fsync=none",
	}
	cmd := exec.Command("git", append(settings, args...)...)
	var out, errOut strings.Builder
	cmd.Dir, cmd.Stdout, cmd.Stderr = r.Dir, &out, &errOut
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "GIT_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	cmd.Env = append(append(cmd.Env, Env()...), "LC_ALL=C", "GIT_EDITOR=true")
	err = cmd.Run()
	return strings.TrimSuffix(out.String(), "\n"), strings.TrimSuffix(errOut.String(), "\n"), err
}

// Git runs git, and returns its stdout without the last newline.
func (r *Repo) Git(args ...string) string {
	r.t.Helper()
	stdout, stderr, err := r.Try(args...)
	require.NoError(r.t, err, "git %s\n%s\n%s", strings.Join(args, " "), stdout, stderr)
	return stdout
}

// Head returns the id of HEAD.
func (r *Repo) Head() string {
	r.t.Helper()
	return r.Git("rev-parse", "HEAD")
}

// Commit writes files as Write does, commits all changes, and returns the commit's id.
func (r *Repo) Commit(namesAndContents ...string) string {
	r.t.Helper()
	r.Write(namesAndContents...)
	r.Git("add", "--all")
	// With the folder in the message, two repositories never make the same commit by chance.
	r.Git("commit", "--allow-empty", "--message", "Change things\n\nIn "+r.Dir)
	return r.Head()
}

// AddSubmodule commits sub as a submodule, and returns its initialised copy.
func (r *Repo) AddSubmodule(sub *Repo, path string) *Repo {
	r.t.Helper()
	r.Git("submodule", "add", sub.URL(), path)
	r.Commit()
	return r.In(path)
}

// TrackLFS commits the rule that files matching pattern go to LFS. It needs git-lfs.
func (r *Repo) TrackLFS(pattern string) {
	r.t.Helper()
	hosttest.RequireProgram(r.t, "git-lfs", "git-lfs")
	r.Git("config", "filter.lfs.process", "git-lfs filter-process")
	r.Git("config", "filter.lfs.required", "true")
	r.Commit(".gitattributes", pattern+" filter=lfs diff=lfs merge=lfs -text\n")
}
