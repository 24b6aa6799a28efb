package gitcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// maxSubmodules bounds the work that one hostile repository can ask for.
const maxSubmodules = 1000

// content is what a checkout of a commit consists of. The store has all of it.
type content struct {
	Commit     string
	Files      int
	Shallow    []string
	LFS        []lfsFile
	Submodules []submodule
}

// submodule is one that a checkout has initialised.
type submodule struct {
	Name, Path, URL string
	Content         content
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
}

func (r *repository) contentName(from origin, commit string) string {
	return contentPrefix + digest(from.public, commit, r.cache.variant)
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
	if slices.ContainsFunc(r.contents[name].Awaited, func(path string) bool { return git.Exists(path) }) {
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
		record := &resolved{Content: found, TreeID: digest(found, r.cache.variant) + nestedMark, Awaited: g.awaited, Remotes: sortedSet(g.remotes)}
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
	return g.gather(ctx, from, commit)
}

func (g *contentBuilder) gather(ctx context.Context, from origin, commit string) (content, error) {
	shallow, err := g.repo.fetch(ctx, from, []string{commit}, addTips)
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
	found.Submodules, err = g.gatherSubmodules(ctx, from, entries)
	return found, err
}

func (g *contentBuilder) gatherSubmodules(ctx context.Context, from origin, entries []git.Entry) ([]submodule, error) {
	at := slices.IndexFunc(entries, func(entry git.Entry) bool { return entry.Path == ".gitmodules" && isFileMode(entry.Mode) })
	if at < 0 {
		return nil, nil
	}
	declared, err := g.git.Submodules(ctx, "--blob="+entries[at].ID)
	if err != nil {
		return nil, err
	}
	var found []submodule
	for _, entry := range entries {
		module, ok := declared[entry.Path]
		if entry.Mode != git.Gitlink || !ok || !git.ValidPath(entry.Path) || !isSafeName(module.Name, found) {
			continue
		}
		if g.submodules++; g.submodules > maxSubmodules {
			return nil, fmt.Errorf("there are more than %d submodules", maxSubmodules)
		}
		sub := submodule{Name: module.Name, Path: entry.Path}
		subFrom, wanted, err := g.submoduleOrigin(ctx, from, entry, module)
		if wanted && err == nil {
			sub.URL = subFrom.public
			if subFrom.credential != nil && !api.IsLocalRepo(subFrom.address) {
				g.remotes = append(g.remotes, subFrom.address)
			}
			if sub.Content, err = g.gather(ctx, subFrom, entry.ID); err != nil {
				err = errors.New(subFrom.redact(err))
			}
			found = append(found, sub)
		}
		if err != nil {
			return nil, fmt.Errorf("submodule %q: %w", entry.Path, err)
		}
	}
	return found, nil
}

// isSafeName reports whether .git/modules/NAME is a folder of its own. Like git, the cache
// ignores a submodule with any other name.
func isSafeName(name string, taken []submodule) bool {
	return git.ValidPath(name) && !strings.Contains(name, `\`) && !slices.ContainsFunc(taken, func(other submodule) bool {
		a, b := strings.ToLower(name), strings.ToLower(other.Name)
		return a == b || git.Nested(a, b)
	})
}

// submoduleOrigin says where to get a submodule, unless it is to stay empty.
func (g *contentBuilder) submoduleOrigin(ctx context.Context, from origin, link git.Entry, module git.Submodule) (sub origin, wanted bool, err error) {
	if from.local != nil && from.local.WorkTree != "" {
		dir := filepath.Join(from.local.WorkTree, link.Path)
		if !git.Exists(dir, ".git") {
			g.awaited = append(g.awaited, filepath.Join(dir, ".git"))
			return origin{}, false, nil
		}
		layout, ok := git.Locate(dir)
		if !ok || !git.IsRealDir(from.local.WorkTree, link.Path) {
			return origin{}, false, nil
		}
		if commit, err := lookupCommit(ctx, layout.Runner(), link.ID); commit != "" || err != nil {
			sub = localOrigin(layout)
			sub.access, sub.credential = from.access, from.credential
			return sub, true, cmp.Or(err, sub.checkAccess())
		}
		// The user's copy is behind. It knows best where it came from.
		if address, _ := layout.Runner().Output(ctx, "config", "--get", "remote.origin.url"); address != "" {
			module.URL = address
		}
	} else if module.Update == "none" || module.URL == "" {
		return origin{}, false, nil
	}
	sub, err = from.submodule(module.URL)
	return sub, true, err
}
