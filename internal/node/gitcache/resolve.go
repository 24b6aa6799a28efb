package gitcache

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"unicode"

	"godel.dev/godel/internal/workspace/git"
)

// resolveRef returns the source's view and the commit that ref names, which is "" only in an
// empty repository.
func (r *repository) resolveRef(ctx context.Context, from origin, ref string) (v *view, commit string, err error) {
	ref = cmp.Or(ref, "HEAD")
	if ref[0] == '-' || strings.ContainsFunc(ref, unicode.IsControl) {
		return nil, "", refError("%q is not a branch, a tag or a commit", ref)
	}
	if from.local == nil && from.credential == nil && git.IsID(ref) && r.cachedContent(from, ref) != nil {
		if v = r.lastView(from); v != nil && v.Version == viewVersion {
			return v, ref, nil
		}
	}
	if v, err = r.currentView(ctx, from); err != nil {
		return nil, "", err
	}
	if from.local != nil {
		commit, err = r.resolveLocal(ctx, from, v, ref)
	} else {
		commit, err = r.resolveRemote(ctx, from, v, ref)
	}
	switch {
	case err != nil || commit != "":
	case ref != "HEAD":
		err = refError("%s has no branch, tag or commit %q", from.public, ref)
	case len(v.Refs) > 0:
		err = refError("HEAD of %s is a branch with no commits: name another", from.public)
	}
	return v, commit, err
}

// resolveLocal returns "" if ref names no commit.
func (r *repository) resolveLocal(ctx context.Context, from origin, v *view, ref string) (string, error) {
	id, err := r.readRef(from.local, ref)
	if id = v.peel(id); err == nil && (id == "" || r.isKnownCommit(from, v, id)) {
		return id, nil
	}
	// A burst of spawns on a new commit should not start a process each.
	revision := cmp.Or(id, ref)
	return share(ctx, r.fetching, from.job("revision", revision), func(ctx context.Context) (string, error) {
		return lookupCommit(ctx, from.local.Runner().Offline(), revision)
	})
}

// isKnownCommit saves asking git what kind of object an id names. A branch can only be at a commit.
func (r *repository) isKnownCommit(from origin, v *view, id string) bool {
	if r.cachedContent(from, id) != nil {
		return true
	}
	for ref, tip := range v.Refs {
		if tip == id && strings.HasPrefix(ref, "refs/heads/") {
			return true
		}
	}
	return false
}

func lookupCommit(ctx context.Context, runner git.Runner, revision string) (string, error) {
	// The suffix would become part of a revision such as ":/message".
	if !git.IsHex(revision) {
		ids, err := runner.Lookup(ctx, revision)
		if git.ExitedWith(err, 128) {
			return "", refError("%q: %v", revision, err)
		} else if err != nil || ids[0] == "" {
			return "", err
		}
		revision = ids[0]
	}
	ids, err := runner.Lookup(ctx, revision+"^{commit}")
	if err != nil {
		return "", err
	}
	return ids[0], nil
}

// resolveRemote returns "" if ref names no commit.
func (r *repository) resolveRemote(ctx context.Context, from origin, v *view, ref string) (string, error) {
	if ref == "HEAD" {
		return v.Head, nil
	}
	if !git.ValidRef(ref) {
		return "", nil
	}
	var id string
	if git.IsID(ref) {
		id = v.peel(ref)
	}
	for _, full := range refRules(ref) {
		id = cmp.Or(id, v.peel(v.Refs[full]))
	}
	if id != "" && r.isKnownCommit(from, v, id) {
		return id, nil
	}
	return share(ctx, r.fetching, from.job("revision", cmp.Or(id, ref)), func(ctx context.Context) (string, error) {
		return r.fetchRevision(ctx, from, v.Format, ref, id)
	})
}

// fetchRevision handles what a view may not hold: a commit on no branch, a ref such as
// refs/pull/1/head, or an abbreviated id. If ref is known to be an object, id is that object.
func (r *repository) fetchRevision(ctx context.Context, from origin, format git.Format, ref, id string) (string, error) {
	if id == "" {
		listing, err := r.listRemote(ctx, from, ref)
		if err != nil {
			return "", err
		}
		for line := range strings.SplitSeq(listing, "\n") {
			if value, name, _ := strings.Cut(line, "\t"); git.IsID(value) && slices.Contains(refRules(ref), name) {
				id = cmp.Or(id, value)
			}
		}
	}
	if id != "" {
		if _, err := r.fetch(ctx, from, []string{id}, addTips); err != nil {
			return "", refError("%s did not give %s: %s", from.public, ref, from.redact(err))
		}
	} else if !git.IsHex(ref) {
		return "", nil
	}
	s, err := r.reader(format)
	if err != nil {
		return "", err
	}
	return lookupCommit(ctx, s.isolated(), cmp.Or(id, ref))
}
