package gitwork

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// saver takes snapshots. All that it makes git write goes to scratch.
type saver struct{ scratch, store string }

// snapshot is the state of one repository: the workspace's, or a submodule's.
type snapshot struct {
	saver
	layout git.Layout
	// private holds the index and the new objects that git uses in place of the agent's.
	private string
	git     git.Runner
	// damaged says that the agent's git directory was of no use.
	damaged bool
	lfs     git.LFSStore

	history
	tip        string
	submodules []submodule
}

// submodule is a changed submodule.
type submodule struct {
	path string
	*snapshot
}

func (s *snapshot) changed() bool {
	return s.tip != s.base || len(s.others) > 0 || len(s.submodules) > 0
}

func (s saver) save(ctx context.Context, dir, base string) (*snapshot, error) {
	saved, err := s.open(ctx, dir, base)
	if err != nil {
		return nil, err
	}
	return saved, saved.commitFiles(ctx)
}

// open reads the history of the repository in dir, or as much of it as is left.
func (s saver) open(ctx context.Context, dir, base string) (*snapshot, error) {
	if _, err := os.Stat(filepath.Join(dir, ".git", "HEAD")); errors.Is(err, os.ErrPermission) {
		return nil, err
	}
	remains := filepath.Join(dir, ".git")
	if layout, ok := git.Locate(dir); ok && layout.GitDir != dir {
		layout.WorkTree, remains = dir, layout.CommonDir
		if saved, err := s.read(ctx, layout, remains, base); !isDamage(err) {
			return saved, err
		}
	}
	saved, err := s.withFreshGitDir(ctx, dir, remains, base, "refs", "packed-refs", "logs", "shallow", "info")
	if isDamage(err) {
		saved, err = s.withFreshGitDir(ctx, dir, remains, base, "info")
	}
	return saved, err
}

// isDamage tells a broken repository from one that could be read with more rights or memory.
func isDamage(err error) bool {
	failure, ok := errors.AsType[*git.Error](err)
	return ok && failure.ExitCode > 0 && !strings.Contains(failure.Stderr, "Permission denied") &&
		!strings.Contains(strings.ToLower(failure.Stderr), "memory")
}

// withFreshGitDir reads dir through a new git directory, which borrows the named parts of the old one.
func (s saver) withFreshGitDir(ctx context.Context, dir, remains, base string, parts ...string) (*snapshot, error) {
	gitDir, err := os.MkdirTemp(s.scratch, "git-")
	if err != nil {
		return nil, err
	}
	for _, part := range parts {
		if git.Exists(remains, part) {
			if err := os.Symlink(filepath.Join(remains, part), filepath.Join(gitDir, part)); err != nil {
				return nil, err
			}
		}
	}
	layout := git.Layout{WorkTree: dir, GitDir: gitDir, CommonDir: gitDir, Format: git.FormatOf(base)}
	files := map[string]string{"HEAD": "ref: refs/heads/godel-unborn\n", "config": layout.Format.Config(false)}
	if !git.Exists(gitDir, "refs") {
		files["refs/"] = ""
	}
	if git.Exists(remains, "lfs", "objects") {
		files["lfs/"] = ""
	}
	if err := git.WriteFiles(gitDir, files); err != nil {
		return nil, err
	}
	if git.Exists(gitDir, "lfs") {
		if err := os.Symlink(filepath.Join(remains, "lfs", "objects"), filepath.Join(gitDir, "lfs", "objects")); err != nil {
			return nil, err
		}
	}
	saved, err := s.read(ctx, layout, remains, base)
	if err != nil {
		return nil, err
	}
	saved.damaged = base != "" || git.Exists(remains)
	return saved, nil
}

func (s saver) read(ctx context.Context, layout git.Layout, objectsIn, base string) (*snapshot, error) {
	private, err := os.MkdirTemp(s.scratch, "private-")
	if err != nil {
		return nil, err
	}
	var alternates strings.Builder
	for _, parent := range []string{objectsIn, s.store} {
		if parent != "" && git.Exists(parent, "objects") {
			fmt.Fprintln(&alternates, filepath.Join(parent, "objects"))
		}
	}
	err = git.WriteFiles(private, map[string]string{"objects/info/alternates": alternates.String(), "objects/pack/": ""})
	if err != nil {
		return nil, err
	}
	runner := layout.Runner().
		WithEnv("GIT_OBJECT_DIRECTORY="+filepath.Join(private, "objects"), "GIT_INDEX_FILE="+filepath.Join(private, "index")).
		WithConfig(
			// The agent's settings must neither hide a change nor refuse one.
			"core.sparseCheckout=false", "index.sparse=false", "core.splitIndex=false", "core.untrackedCache=false",
			"core.ignoreStat=false", "core.safecrlf=false", "add.ignoreErrors=false",
			// Saving runs within the sandbox's memory limit, and what it writes is temporary.
			"core.bigFileThreshold=32m", "pack.threads=1", "pack.windowMemory=64m", "core.looseCompression=1", "core.fsync=none")
	if git.HasLFS() {
		runner = runner.WithConfig("filter.lfs.process=git-lfs filter-process", "filter.lfs.required=true")
	} else {
		runner = runner.WithoutFilter("lfs")
	}
	saved := &snapshot{
		saver: s, layout: layout, private: private, git: runner,
		lfs: git.LFSStore(filepath.Join(layout.CommonDir, "lfs", "objects")),
	}
	saved.history, err = readHistory(ctx, runner, layout.GitDir, base)
	return saved, err
}

// commitFiles sets the tip, making a commit if the files differ from HEAD.
func (s *snapshot) commitFiles(ctx context.Context) error {
	hasIndex, err := s.layout.CopyIndex(filepath.Join(s.private, "index"))
	if err != nil {
		return err
	}
	var tree string
	if hasIndex {
		tree, err = s.stageFiles(ctx)
	}
	// The index may be what is broken. If a file is, the second try fails as well.
	if !hasIndex || isDamage(err) {
		if err := os.RemoveAll(filepath.Join(s.private, "index")); err != nil {
			return err
		}
		if err := s.git.Run(ctx, "read-tree", s.headTreeOrEmpty()); err != nil {
			return err
		}
		tree, err = s.stageFiles(ctx)
	}
	if err != nil {
		return err
	}
	s.tip = s.head
	// Other branches need a tip to travel with, even an empty one.
	if tree == s.headTreeOrEmpty() && (s.head != "" || len(s.others) == 0) {
		return nil
	}
	message := "Save uncommitted changes"
	if s.damaged {
		message = "Save the workspace's files\n\nIts git directory was missing or damaged."
	}
	s.tip, err = s.commit(ctx, tree, s.head, message)
	return err
}

func (s *snapshot) headTreeOrEmpty() string {
	if s.head == "" {
		return s.layout.Format.EmptyTree()
	}
	return s.headTree
}

func (s *snapshot) commit(ctx context.Context, tree, parent, message string) (string, error) {
	args := []string{"commit-tree", "--no-gpg-sign", "-m", message, tree}
	if parent != "" {
		args = append(args, "-p", parent)
	}
	if id, err := s.git.WithConfig("user.useConfigOnly=true").Output(ctx, args...); err == nil {
		return id, nil
	}
	return s.git.WithEnv("GIT_AUTHOR_NAME=Godel", "GIT_AUTHOR_EMAIL=godel@localhost", "GIT_AUTHOR_DATE=",
		"GIT_COMMITTER_NAME=Godel", "GIT_COMMITTER_EMAIL=godel@localhost", "GIT_COMMITTER_DATE=").Output(ctx, args...)
}
