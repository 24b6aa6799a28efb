package gitwork

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// reader reads one repository: the workspace's, or a submodule's. All that it makes git write goes to scratch.
type reader struct {
	Request
	dir, scratch string
	// users is nil unless the repository began with the user's uncommitted changes.
	users *usersChanges
	// isAdded says that it is a submodule which the agent added, and so has no base yet.
	isAdded bool
}

// repository is git's view of the work in one.
type repository struct {
	reader
	layout git.Layout
	// private holds the indexes and the new objects that git uses in place of the agent's.
	private string
	// git runs no filter but git-lfs. filtering runs those in filters too, which the agent has set up.
	git, filtering git.Runner
	filters        map[string]bool
	// damaged says that the agent's git directory was of no use.
	damaged bool
	// lacksObjects says that some were found to be missing or corrupt.
	lacksObjects bool
	// isPartial says that it is a partial clone, which lacks objects by design.
	isPartial bool
	lfs       git.LFSStore

	history
	tip, patchTip string
	submodules    []submodule
	// linkedRefs name those of the others that have the work of a linked work tree.
	linkedRefs []string
	// versions has each path as each of the new commits changes it.
	versions []git.Entry
	// shared are the files in which the tip has both the user's changes and the agent's.
	shared []sharedFile
	omissions
}

// submodule is a changed submodule.
type submodule struct {
	path string
	*repository
}

func (r *repository) changed() bool { return r.tip != r.base || r.hasMoreThanTip() }

func (r *repository) hasMoreThanTip() bool { return len(r.others)+len(r.submodules) > 0 }

func (r *repository) summary() Summary {
	return Summary{Changed: r.changed(), Commit: r.tip, Beside: r.hasMoreThanTip(), Omissions: bounded(r.Omissions)}
}

func readWorkspace(ctx context.Context, request Request, dir, scratch string) (*repository, error) {
	workspace := reader{Request: request, dir: dir, scratch: scratch}
	if request.Uncommitted {
		workspace.users = readUsersChanges(dir)
	}
	found, err := workspace.read(ctx)
	switch {
	case err != nil:
		return nil, err
	case request.Base != "" && request.Store != "" && found.base == "":
		return nil, fmt.Errorf("commit %s, which the sandbox started from, cannot be read", request.Base)
	case request.Uncommitted && workspace.users == nil:
		// The agent has removed the list, so any change may be the user's.
		found.Mixed = []string{"."}
	}
	return found, nil
}

// read relies on less of what the agent has left, each time that git fails.
func (r reader) read(ctx context.Context) (found *repository, err error) {
	if _, err := os.Stat(filepath.Join(r.dir, ".git", "HEAD")); errors.Is(err, os.ErrPermission) {
		return nil, err
	}
	remains := filepath.Join(r.dir, ".git")
	if layout, ok := git.Locate(r.dir); ok && layout.GitDir != r.dir {
		layout.WorkTree, remains = r.dir, layout.CommonDir
		for _, isolated := range []bool{false, true} {
			if found, err = r.readAs(ctx, layout, remains, isolated); !isDamage(err) {
				return found, err
			}
		}
	}
	for _, parts := range [][]string{{"refs", "packed-refs", "logs", "worktrees", "shallow", "info"}, {"info"}, nil} {
		var layout git.Layout
		if layout, err = r.freshGitDir(remains, parts); err != nil {
			return nil, err
		}
		for _, isolated := range []bool{false, true} {
			if found, err = r.readAs(ctx, layout, remains, isolated); !isDamage(err) {
				return found, err
			}
		}
	}
	return nil, err
}

// isDamage tells a broken repository from one that could be read with more rights, memory or disk.
func isDamage(err error) bool {
	failure, ok := errors.AsType[*git.Error](err)
	if !ok || failure.ExitCode <= 0 {
		return false
	}
	for _, lack := range []string{"Permission denied", "ut of memory", "allocate memory", "No space left", "Resource temporarily unavailable"} {
		if strings.Contains(failure.Stderr, lack) {
			return false
		}
	}
	return true
}

// freshGitDir makes a git directory that borrows the named parts of the old one.
func (r reader) freshGitDir(remains string, parts []string) (git.Layout, error) {
	gitDir, err := os.MkdirTemp(r.scratch, "git-")
	if err != nil {
		return git.Layout{}, err
	}
	layout := git.Layout{WorkTree: r.dir, GitDir: gitDir, CommonDir: gitDir, Format: git.FormatOf(r.Base)}
	config := layout.Format.Config(false)
	if r.hasPromisorPacks(remains) {
		config += git.PromisorConfig
	}
	err = git.WriteFiles(gitDir, map[string]string{"HEAD": "ref: refs/heads/godel-unborn\n", "config": config, "lfs/": ""})
	for _, part := range append(parts, "lfs/objects") {
		if git.Exists(remains, part) {
			err = errors.Join(err, os.Symlink(filepath.Join(remains, part), filepath.Join(gitDir, part)))
		}
	}
	if !git.Exists(gitDir, "refs") {
		err = errors.Join(err, os.Mkdir(filepath.Join(gitDir, "refs"), 0o755))
	}
	return layout, err
}

// readAs takes the agent's objects from remains. Isolated hides the settings in its home.
func (r reader) readAs(ctx context.Context, layout git.Layout, remains string, isolated bool) (*repository, error) {
	found := &repository{
		reader: r, layout: layout, lfs: git.LFSStore(filepath.Join(layout.CommonDir, "lfs", "objects")),
		damaged: layout.CommonDir != remains && (r.Base != "" || git.Exists(remains)), isPartial: r.hasPromisorPacks(remains),
	}
	if err := found.setUpGit(ctx, remains, isolated); err != nil {
		return nil, err
	}
	if err := found.readHistory(ctx); err != nil {
		return nil, err
	}
	if err := found.commitWorkTrees(ctx); err != nil {
		return nil, err
	}
	err := found.scrub(ctx)
	found.useOnlyWorkTree()
	return found, err
}

func (r *repository) setUpGit(ctx context.Context, remains string, isolated bool) (err error) {
	if r.private, err = os.MkdirTemp(r.scratch, "private-"); err != nil {
		return err
	}
	own, err := r.soundObjects(ctx, filepath.Join(remains, "objects"))
	if err != nil {
		return err
	}
	var alternates []string
	for _, objects := range []string{own, r.storeObjects()} {
		if objects != "" && git.Exists(objects) {
			alternates = append(alternates, objects)
		}
	}
	if err := git.WriteFiles(r.private, map[string]string{"objects/info/alternates": lines(alternates), "objects/pack/": ""}); err != nil {
		return err
	}
	r.git = r.layout.Runner().WithEnv("GIT_OBJECT_DIRECTORY="+filepath.Join(r.private, "objects")).WithConfig(
		// The agent's settings must neither hide a change nor refuse one.
		"core.sparseCheckout=false", "index.sparse=false", "core.splitIndex=false", "core.untrackedCache=false",
		"core.ignoreStat=false", "core.safecrlf=false", "core.commitGraph=false",
		// This runs within the sandbox's limits, and what it writes is temporary.
		"core.bigFileThreshold=32m", "core.preloadIndex=false", "index.threads=1", "pack.threads=1", "pack.windowMemory=64m",
		"core.packedGitLimit=256m", "core.packedGitWindowSize=32m", "core.compression=1", "core.fsync=none")
	r.git.Isolated = isolated
	return r.setUpFilters(ctx)
}

func (r reader) hasPromisorPacks(gitDir string) bool {
	return git.HasPromisorPacks(filepath.Join(gitDir, "objects")) || (r.Store != "" && git.HasPromisorPacks(r.storeObjects()))
}

// listObjects runs `git rev-list --objects`. In a partial clone it passes over what a promisor remote
// has, which may not be within reach.
func (r *repository) listObjects(ctx context.Context, revisions string, options ...string) (string, error) {
	if r.isPartial {
		options = append(options, "--missing=allow-promisor")
	}
	return r.git.Feed(ctx, revisions, append([]string{"rev-list", "--objects", "--stdin"}, options...)...)
}

// storeObjects is "" if there is no store.
func (r reader) storeObjects() string {
	if r.Store == "" {
		return ""
	}
	return filepath.Join(r.Store, "objects")
}

// orEmpty returns the empty tree in place of no commit or tree.
func (r *repository) orEmpty(id string) string { return cmp.Or(id, r.layout.Format.EmptyTree()) }

func (r *repository) commit(ctx context.Context, tree, parent, message string) (string, error) {
	args := []string{"commit-tree", "--no-gpg-sign", "-m", message, tree}
	if parent != "" {
		args = append(args, "-p", parent)
	}
	if id, err := r.git.WithConfig("user.useConfigOnly=true").Output(ctx, args...); err == nil {
		return id, nil
	}
	return r.git.WithEnv("GIT_AUTHOR_NAME=Godel", "GIT_AUTHOR_EMAIL=godel@localhost", "GIT_AUTHOR_DATE=",
		"GIT_COMMITTER_NAME=Godel", "GIT_COMMITTER_EMAIL=godel@localhost", "GIT_COMMITTER_DATE=").Output(ctx, args...)
}

// spareIndex returns a runner whose index has a tree, and is good until the next call. The index takes
// paths that other systems forbid, so that they can be removed.
func (r *repository) spareIndex(ctx context.Context, tree string) (git.Runner, error) {
	runner := r.git.WithEnv("GIT_INDEX_FILE="+filepath.Join(r.private, "spare")).WithConfig("core.protectNTFS=false", "core.protectHFS=false")
	return runner, runner.Run(ctx, "read-tree", tree)
}

// editTree returns a tree or a commit's tree with the entries put in.
func (r *repository) editTree(ctx context.Context, tree string, entries []git.Entry) (string, error) {
	runner, err := r.spareIndex(ctx, tree)
	if err != nil {
		return "", err
	}
	if err := r.enter(ctx, runner, entries); err != nil {
		return "", err
	}
	return runner.Output(ctx, "write-tree")
}

// enter puts entries in a runner's index, replacing whatever is in their way. One without a mode is removed.
func (r *repository) enter(ctx context.Context, runner git.Runner, entries []git.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	var input strings.Builder
	for _, entry := range entries {
		fmt.Fprintf(&input, "%s %s\t%s\x00", cmp.Or(entry.Mode, "0"), r.orEmpty(entry.ID), entry.Path)
	}
	_, err := runner.Feed(ctx, input.String(), "update-index", "-z", "--index-info")
	return err
}

func isFile(entry git.Entry) bool { return strings.HasPrefix(entry.Mode, "100") }

func pathsOf(entries []git.Entry) (paths []string) {
	for _, entry := range entries {
		paths = append(paths, entry.Path)
	}
	return paths
}

func idsOf(entries []git.Entry) (ids []string) {
	for _, entry := range entries {
		ids = append(ids, entry.ID)
	}
	return ids
}

func pathspecs(magic string, paths []string) (specs []string) {
	for _, path := range paths {
		specs = append(specs, ":("+magic+")"+path)
	}
	return specs
}

// lines and records are input for git, without and with -z.
func lines(items []string) string   { return terminated(items, "\n") }
func records(items []string) string { return terminated(items, "\x00") }

func terminated(items []string, end string) string {
	if len(items) == 0 {
		return ""
	}
	return strings.Join(items, end) + end
}
