package gitcache

import (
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

// submodule is one that a checkout has initialised.
type submodule struct {
	// URL is where it was fetched from. InWorkTree says that this is its folder in the source.
	Name, Path, URL string
	InWorkTree      bool
	Remotes         remotes
	Content         content
}

// servedName tells it from the other submodules in the node's URLs.
func (s submodule) servedName() string { return digest(s.URL) }

func (s submodule) self(store string) string { return selfURL(s.URL, store, "/"+s.servedName()) }

// leftEmpty is the reason why a submodule is not filled, where git would not fill it either.
type leftEmpty string

func (e leftEmpty) Error() string { return string(e) }

func (g *contentBuilder) gatherSubmodules(ctx context.Context, from origin, entries []git.Entry, prefix string) (found []submodule, err error) {
	var declared map[string]git.Submodule
	if at := slices.IndexFunc(entries, func(entry git.Entry) bool { return entry.Path == ".gitmodules" && isFileMode(entry.Mode) }); at >= 0 {
		if declared, err = g.git.Submodules(ctx, "--blob="+entries[at].ID); err != nil {
			return nil, err
		}
	}
	for _, entry := range entries {
		if entry.Mode != git.Gitlink {
			continue
		}
		var sub submodule
		switch module, isDeclared := declared[entry.Path]; {
		case !isDeclared:
			err = leftEmpty(".gitmodules has no entry for it")
		case !git.ValidPath(entry.Path) || !isSafeName(module.Name, found):
			err = leftEmpty("its name or its path is not a safe one")
		default:
			if g.submodules++; g.submodules > maxSubmodules {
				return nil, fmt.Errorf("there are more than %d submodules", maxSubmodules)
			}
			sub, err = g.gatherSubmodule(ctx, from, entry, module, prefix)
		}
		switch why, isEmpty := errors.AsType[leftEmpty](err); {
		case isEmpty:
			g.unfilled = append(g.unfilled, fmt.Sprintf("the submodule %.200q is not filled: %s", prefix+entry.Path, why))
		case err != nil:
			return nil, fmt.Errorf("submodule %q: %w", entry.Path, err)
		default:
			found = append(found, sub)
		}
	}
	return found, nil
}

func (g *contentBuilder) gatherSubmodule(ctx context.Context, super origin, link git.Entry, module git.Submodule, prefix string) (submodule, error) {
	from, err := g.submoduleOrigin(ctx, super, link, module)
	if err != nil {
		return submodule{}, err
	}
	if from.credential != nil && !api.IsLocalRepo(from.address) {
		g.remotes = append(g.remotes, from.address)
	}
	sub := submodule{Name: module.Name, Path: link.Path, URL: from.public, InWorkTree: from.local != nil}
	if sub.Content, err = g.gather(ctx, from, link.ID, prefix+link.Path+"/"); err != nil {
		return sub, errors.New(from.redact(err))
	}
	remotes, stamps, err := g.repo.remotesOf(ctx, from)
	// It has no branches, and a change to them should not cost a new tree.
	remotes.Upstreams = nil
	sub.Remotes = remotes
	g.stamps = append(g.stamps, slices.DeleteFunc(stamps, func(s stamp) bool { return slices.Contains(g.stamps, s) })...)
	return sub, err
}

// isSafeName reports whether .git/modules/NAME is a folder of its own. Like git, the cache
// ignores a submodule with any other name.
func isSafeName(name string, taken []submodule) bool {
	return git.ValidPath(name) && !strings.Contains(name, `\`) && !slices.ContainsFunc(taken, func(other submodule) bool {
		a, b := strings.ToLower(name), strings.ToLower(other.Name)
		return a == b || git.Nested(a, b)
	})
}

// submoduleOrigin says where to get a submodule. Its error is a leftEmpty for one that is to stay empty.
func (g *contentBuilder) submoduleOrigin(ctx context.Context, from origin, link git.Entry, module git.Submodule) (origin, error) {
	switch {
	case from.local != nil && from.local.WorkTree != "":
		return g.initialisedOrigin(ctx, from, link, module)
	case module.Update == "none":
		return origin{}, leftEmpty(".gitmodules has `update = none` for it")
	case module.URL == "":
		return origin{}, leftEmpty(".gitmodules has no URL for it")
	}
	return from.linked(module.URL)
}

// initialisedOrigin is submoduleOrigin for a source with a work tree.
func (g *contentBuilder) initialisedOrigin(ctx context.Context, from origin, link git.Entry, module git.Submodule) (origin, error) {
	dir := filepath.Join(from.local.WorkTree, link.Path)
	layout, ok := git.Locate(dir)
	switch {
	case !git.Exists(dir, ".git"):
		g.awaited = append(g.awaited, filepath.Join(dir, ".git"))
		return origin{}, leftEmpty("it is not initialised in the source; run `git submodule update --init --recursive` there")
	case !ok || !git.IsRealDir(from.local.WorkTree, link.Path):
		g.stamps = append(g.stamps, stampOf(dir), stampOf(filepath.Join(dir, ".git")))
		return origin{}, leftEmpty("its folder in the source is a link, or has a .git that leads to no repository")
	}
	if commit, err := lookupCommit(ctx, layout.Runner().Offline(), link.ID); err != nil {
		return origin{}, err
	} else if commit != "" {
		return from.nested(layout)
	}
	// The user's copy is behind. It knows best where it came from.
	if address, _ := layout.Runner().Output(ctx, "config", "--get", "remote.origin.url"); address != "" {
		module.URL = address
	}
	return from.linked(module.URL)
}
