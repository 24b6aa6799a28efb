package gitcache

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// The store of a partial clone is partial too. It has what the source has of the history, in promisor
// packs, and every file of the commits that were checked out. Git never runs with the source's
// configuration to get an object, since it would fetch that into the source.

func objectsOf(source git.Layout) string { return filepath.Join(source.CommonDir, "objects") }

func (o origin) isPartial() bool { return o.local != nil && git.HasPromisorPacks(objectsOf(*o.local)) }

// borrowing returns a runner that also reads other folders of objects.
func borrowing(runner git.Runner, objects ...string) git.Runner {
	var quoted []string
	for _, dir := range objects {
		quoted = append(quoted, strconv.Quote(dir))
	}
	return runner.WithEnv("GIT_ALTERNATE_OBJECT_DIRECTORIES=" + strings.Join(quoted, ":"))
}

// copyPartial copies what a partial clone has of the history of ids.
func (s scratch) copyPartial(ctx context.Context, source git.Layout, ids []string, known *fetched) error {
	if boundary, err := os.ReadFile(filepath.Join(source.CommonDir, "shallow")); err == nil {
		if err := git.WriteFiles(s.GitDir, map[string]string{"shallow": string(boundary)}); err != nil {
			return err
		}
	}
	revisions := slices.Clone(ids)
	for _, tip := range known.Tips {
		revisions = append(revisions, "^"+tip)
	}
	lent := borrowing(s.isolated(), objectsOf(source))
	objects, err := lent.Feed(ctx, lines(revisions), "rev-list", "--objects", "--missing=allow-any", "--stdin")
	if err != nil || objects == "" {
		return err
	}
	return s.pack(ctx, lent, objects+"\n")
}

// pack copies the objects that are listed, one to a line, into a promisor pack.
func (s scratch) pack(ctx context.Context, lent git.Runner, objects string) error {
	prefix := filepath.Join(s.GitDir, "objects", "pack", "pack")
	name, err := lent.WithConfig(storeSettings...).Feed(ctx, objects, "pack-objects", "--quiet", "--delta-base-offset", "--window=0", "--compression=1", prefix)
	if err != nil {
		return err
	}
	return os.WriteFile(prefix+"-"+name+".promisor", nil, 0o644)
}

// handOver gives a partial clone the packs of a bundle that the scratch has checked. A push would leave out
// the trees of commits that the clone knows, and the clone would then have to fetch those.
func (s scratch) handOver(ctx context.Context, to git.Layout) error {
	for _, name := range s.packs() {
		pack, err := os.Open(filepath.Join(s.GitDir, name))
		if err != nil {
			return err
		}
		if err := errors.Join(to.Runner().Offline().Pipe(ctx, pack, io.Discard, "index-pack", "--stdin"), pack.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (s scratch) packs() []string {
	packs, _ := fs.Glob(os.DirFS(s.GitDir), "objects/pack/*.pack")
	return packs
}

// markPromisor makes every pack that git has fetched a promisor pack, also one from a server that ignores filters.
func (s scratch) markPromisor() error {
	markers := map[string]string{}
	for _, pack := range s.packs() {
		markers[strings.TrimSuffix(pack, ".pack")+".promisor"] = ""
	}
	return git.WriteFiles(s.GitDir, markers)
}

// completeCommit brings the trees and blobs of one commit into the store. It runs in the fetching queue.
func (r *repository) completeCommit(ctx context.Context, from origin, commit string) error {
	if from.local == nil || !r.fetched(from).Partial {
		return nil
	}
	s, err := r.newScratch(git.FormatOf(commit))
	if err != nil {
		return err
	}
	defer s.remove()
	if _, missing, err := listObjects(ctx, s.isolated(), commit); err != nil || len(missing) == 0 {
		return err
	}
	lender := r.newLender(s, from)
	all, err := lender.gather(ctx, commit)
	if err != nil {
		return fmt.Errorf("it is a partial clone that lacks files of commit %.12s, and %w", commit, err)
	}
	borrowed, err := absent(ctx, s.isolated(), all)
	if err == nil && len(borrowed) > 0 {
		err = s.pack(ctx, lender.runner(), lines(borrowed))
	}
	if err := errors.Join(err, s.markPromisor()); err != nil {
		return err
	}
	return r.takeObjects(s)
}

// listObjects walks a commit's tree.
func listObjects(ctx context.Context, runner git.Runner, commit string) (present, missing []string, err error) {
	listing, err := runner.Output(ctx, "rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=print", commit, "--")
	for line := range strings.FieldsSeq(listing) {
		if id, isMissing := strings.CutPrefix(line, "?"); isMissing {
			missing = append(missing, id)
		} else {
			present = append(present, id)
		}
	}
	return present, missing, err
}

// absent returns those of ids that runner cannot read.
func absent(ctx context.Context, runner git.Runner, ids []string) (missing []string, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	found, err := runner.Lookup(ctx, ids...)
	for i, id := range found {
		if id == "" {
			missing = append(missing, ids[i])
		}
	}
	return missing, err
}

// lender finds objects for a scratch: in the source, and then at the source's promisor remotes.
type lender struct {
	repo    *repository
	scratch scratch
	from    origin
	// folders are those of the objects that it borrows.
	folders []string
}

func (r *repository) newLender(s scratch, from origin) *lender {
	return &lender{repo: r, scratch: s, from: from, folders: []string{objectsOf(*from.local)}}
}

// runner reads all that has been found.
func (l *lender) runner() git.Runner { return borrowing(l.scratch.isolated(), l.folders...) }

// gather finds the trees and blobs of a commit, and returns their ids.
func (l *lender) gather(ctx context.Context, commit string) ([]string, error) {
	// A tree that was missing tells only now what else is.
	for {
		present, missing, err := listObjects(ctx, l.runner(), commit)
		if err != nil || len(missing) == 0 {
			return present, err
		}
		if err := l.find(ctx, missing); err != nil {
			return nil, err
		}
	}
}

// find asks each promisor remote in turn for objects that the source lacks.
func (l *lender) find(ctx context.Context, missing []string) error {
	config, err := readConfig(ctx, l.from.local.Runner())
	if err != nil {
		return err
	}
	// The user's own URL rules apply when git runs, as for any source, and so after the grants are checked.
	config = config.own()
	var causes []string
	for _, name := range config.subsections("remote") {
		urls := config.fetchURLs(name)
		if len(urls) == 0 || !config.isPromisor(name) {
			continue
		}
		cause := l.ask(ctx, config, urls[0], missing)
		if missing, err = absent(ctx, l.runner(), missing); err != nil || len(missing) == 0 {
			return err
		}
		if cause == nil {
			cause = fmt.Errorf("it does not have the object %s", missing[0])
		}
		causes = append(causes, fmt.Sprintf("its promisor remote %q cannot give them: %v", name, cause))
	}
	if len(causes) == 0 {
		return errors.New("it has no promisor remote to get them from")
	}
	return errors.New(strings.Join(causes, "; "))
}

var errNotGranted = errors.New("it lies outside the team's repo_roots and repo_urls")

func (l *lender) ask(ctx context.Context, config sourceConfig, address string, ids []string) error {
	if path := hostPath(*l.from.local, address); path != "" {
		return l.borrow(path)
	}
	server, err := l.from.linked(address)
	if api.HasCode(err, api.CodeForbidden) {
		return errNotGranted
	} else if err != nil {
		return err
	}
	err = l.repo.connect(ctx, l.scratch, server, func(runner git.Runner) error {
		if l.from.access == nil && l.from.credential == nil {
			runner = runner.WithSecretConfig(config.loginSettings()...)
		}
		// As git's own fetch of missing objects: a tree comes with its subtrees, and no blob comes unasked.
		runner = runner.WithConfig("fetch.negotiationAlgorithm=noop", "remote."+remoteName+".promisor=true", "remote."+remoteName+".partialCloneFilter=blob:none")
		return fetchInto(ctx, runner, ids, "--filter=blob:none")
	})
	if err != nil {
		return fmt.Errorf("%s: %s", server.public, server.redact(err))
	}
	return nil
}

// borrow reads a promisor on the host where it is, which runs nothing in it.
func (l *lender) borrow(path string) error {
	promisor := origin{public: path, access: l.from.access}
	for _, dir := range []string{path, path + ".git"} {
		if layout, found := git.Locate(dir); found && promisor.local == nil {
			promisor.public, promisor.local = dir, &layout
		}
	}
	// This comes first, so that a team cannot learn which paths exist.
	if promisor.checkAccess() != nil {
		return errNotGranted
	}
	if promisor.local == nil {
		return fmt.Errorf("%s is not a git repository", path)
	}
	l.folders = append(l.folders, objectsOf(*promisor.local))
	return nil
}

// loginSettings are those with which a repository logs in to its remotes. Some name programs, so they
// are used only for a caller with the host grant.
func (c sourceConfig) loginSettings() (settings [][2]string) {
	for _, s := range c {
		if s.section == "credential" || s.section == "http" || s.key() == "core.sshcommand" {
			settings = append(settings, [2]string{s.key(), s.value})
		}
	}
	return settings
}
