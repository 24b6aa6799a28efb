package gitcache

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// storeSettings are for writing objects that takeObjects will sync and move into the store.
var storeSettings = []string{"core.sharedRepository=0644", "core.fsync=none"}

// fetched records what the store holds of one origin.
type fetched struct {
	// Tips are sorted. The store has their history, down to the Shallow commits.
	Tips, Shallow []string
	// Partial says that the origin is or was a partial clone, so that the history may lack trees and blobs.
	Partial bool
}

// tipPolicy says whether a fetch's ids supersede the recorded tips, which keeps that list short.
type tipPolicy bool

const (
	addTips     tipPolicy = false
	replaceTips tipPolicy = true
)

func (r *repository) fetchedPath(from origin) string {
	return r.path("state", fetchedPrefix+digest(from.identity()))
}

func (r *repository) fetched(from origin) *fetched {
	if known := loadRecord[fetched](r.fetchedPath(from)); known != nil {
		return known
	}
	return &fetched{}
}

func (r *repository) listRemote(ctx context.Context, from origin, patterns ...string) (listing string, err error) {
	s, err := r.reader(git.SHA1)
	if err != nil {
		return "", err
	}
	err = r.connect(ctx, s, from, func(runner git.Runner) (err error) {
		listing, err = runner.Output(ctx, append([]string{"ls-remote", "--symref", "--end-of-options", remoteName}, patterns...)...)
		return err
	})
	return listing, err
}

// fetch brings objects and their history into the store, and returns the commits at which that
// history is cut off. It runs in the fetching queue.
func (r *repository) fetch(ctx context.Context, from origin, ids []string, policy tipPolicy) (shallow []string, err error) {
	if err := r.checkStore(ctx); err != nil {
		return nil, err
	}
	known := r.fetched(from)
	ids = sortedSet(ids)
	missing := slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, found := slices.BinarySearch(known.Tips, id)
		return found
	})
	if len(missing) == 0 {
		return known.Shallow, nil
	}
	s, err := r.newScratch(git.FormatOf(missing[0]))
	if err != nil {
		return nil, err
	}
	defer s.remove()
	if err := s.assume(known); err != nil {
		return nil, err
	}
	isPartial := from.local != nil && (known.Partial || from.isPartial())
	if isPartial {
		err = s.copyPartial(ctx, *from.local, missing, known)
	} else if !s.copyFew(ctx, from.local, missing, known) {
		err = r.runFetch(ctx, s, from, missing)
	}
	if err != nil {
		return nil, err
	}
	if err := r.takeObjects(s); err != nil {
		return nil, err
	}
	boundary, err := os.ReadFile(filepath.Join(s.GitDir, "shallow"))
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	if policy == addTips {
		ids = sortedSet(known.Tips, ids)
	}
	known = &fetched{Tips: ids, Shallow: sortedSet(strings.Fields(string(boundary))), Partial: isPartial}
	return known.Shallow, r.cache.saveRecord(r.fetchedPath(from), known)
}

// fetchCommit is fetch for a commit whose files are needed, which a partial clone may lack.
func (r *repository) fetchCommit(ctx context.Context, from origin, commit string) (shallow []string, err error) {
	if shallow, err = r.fetch(ctx, from, []string{commit}, addTips); err != nil {
		return nil, err
	}
	return shallow, r.completeCommit(ctx, from, commit)
}

func (r *repository) runFetch(ctx context.Context, s scratch, from origin, ids []string) error {
	var settings []string
	if from.local != nil {
		// Nothing crosses a network, so looking for new deltas and compressing hard would only cost time.
		settings = append(settings, "remote."+remoteName+".uploadpack="+git.OfflineCommand+" -c pack.window=0 -c pack.compression=1 upload-pack")
	}
	get := func(refspecs ...string) error {
		return r.connect(ctx, s, from, func(runner git.Runner) error {
			return fetchInto(ctx, runner.WithConfig(settings...), refspecs, "--update-shallow")
		})
	}
	err := get(ids...)
	// Old servers give only what a ref points at, but the commit may lie behind one.
	if err != nil && strings.Contains(err.Error(), "unadvertised object") && get("+refs/heads/*:refs/all/heads/*", "+refs/tags/*:refs/all/tags/*") == nil {
		err = get(ids...)
	}
	return err
}

// fetchInto runs the fetch of a runner from connect.
func fetchInto(ctx context.Context, runner git.Runner, refspecs []string, option string) error {
	runner = runner.WithConfig("fetch.writeCommitGraph=false", "transfer.bundleURI=false").WithConfig(storeSettings...)
	_, err := runner.Feed(ctx, lines(refspecs), "fetch", "--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules",
		"--no-write-fetch-head", "--no-auto-gc", option, "--stdin", "--end-of-options", remoteName)
	return err
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	if len(all) == 0 {
		return nil
	}
	return slices.Compact(all)
}
