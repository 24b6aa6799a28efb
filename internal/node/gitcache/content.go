package gitcache

import (
	"context"
	"slices"

	"godel.dev/godel/internal/workspace/git"
)

// contentVersion changes whenever older records lack something that checkouts now need.
const contentVersion = 2

// content is what a checkout of a commit consists of. The store has all of it.
type content struct {
	Commit     string
	Files      int
	Shallow    []string
	LFS        []lfsFile
	Submodules []submodule
}

// resolved is the content that one source gives for a commit.
type resolved struct {
	Content content
	// TreeID names the content.
	TreeID string
	// Awaited are paths that a local source lacked. When one appears, there is more to check out.
	Awaited []string
	// Remotes are the addresses of the submodules on servers, if there was a credential.
	Remotes []string
	// Unfilled has a sentence for each submodule that stays empty.
	Unfilled []string
	// Stamps tell whether local submodules still have the same remotes.
	Stamps []stamp
}

func (r *repository) contentName(from origin, commit string) string {
	return contentPrefix + digest(from.public, commit, r.cache.variant, contentVersion)
}

// cachedContent returns nil if there is work to do first.
func (r *repository) cachedContent(from origin, commit string) *resolved {
	name := r.contentName(from, commit)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.contents[name] == nil {
		record := loadRecord[resolved](r.path("state", name))
		if record == nil {
			return nil
		}
		r.contents[name] = record
	}
	if slices.ContainsFunc(r.contents[name].Awaited, func(path string) bool { return git.Exists(path) }) || !areCurrent(r.contents[name].Stamps) {
		return nil
	}
	r.lastCommits[from.public] = commit
	return r.contents[name]
}

func (r *repository) content(ctx context.Context, from origin, commit string) (*resolved, error) {
	if cached := r.cachedContent(from, commit); cached != nil {
		return cached, nil
	}
	return share(ctx, r.fetching, from.job("content", commit), func(ctx context.Context) (*resolved, error) {
		if cached := r.cachedContent(from, commit); cached != nil {
			return cached, nil
		}
		s, err := r.reader(git.FormatOf(commit))
		if err != nil {
			return nil, err
		}
		g := contentBuilder{repo: r, git: s.isolated()}
		found, err := g.find(ctx, from, commit)
		if err != nil {
			return nil, err
		}
		record := &resolved{
			Content: found, TreeID: digest(found, r.cache.variant) + nestedMark, Awaited: g.awaited, Remotes: sortedSet(g.remotes), Unfilled: g.unfilled, Stamps: g.stamps,
		}
		name := r.contentName(from, commit)
		if err := r.cache.saveRecord(r.path("state", name), record); err != nil {
			return nil, err
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.contents[name], r.lastCommits[from.public] = record, commit
		return record, nil
	})
}

// contentBuilder fetches a commit with its submodules and LFS objects.
type contentBuilder struct {
	repo       *repository
	git        git.Runner
	awaited    []string
	remotes    []string
	unfilled   []string
	stamps     []stamp
	submodules int
}

func (g *contentBuilder) find(ctx context.Context, from origin, commit string) (content, error) {
	if commit == "" {
		return content{}, nil
	}
	g.repo.mu.Lock()
	last := g.repo.lastCommits[from.public]
	g.repo.mu.Unlock()
	if found, ok, err := g.derive(ctx, from, commit, g.repo.cachedContent(from, last)); ok || err != nil {
		return found, err
	}
	return g.gather(ctx, from, commit, "")
}

// gather is for the checkout itself, or for the submodule whose path, with a slash, is prefix.
func (g *contentBuilder) gather(ctx context.Context, from origin, commit, prefix string) (content, error) {
	shallow, err := g.repo.fetchCommit(ctx, from, commit)
	if err != nil {
		return content{}, err
	}
	entries, err := g.git.Tree(ctx, commit)
	if err != nil {
		return content{}, err
	}
	found := content{Commit: commit, Files: len(entries), Shallow: shallow}
	if g.repo.cache.hasLFS {
		if found.LFS, err = g.gatherLFS(ctx, from, commit, entries); err != nil {
			return found, err
		}
	}
	found.Submodules, err = g.gatherSubmodules(ctx, from, entries, prefix)
	return found, err
}
