// Package gitserve starts real git servers on loopback for tests: git's own HTTP backend with an
// LFS API beside it, and an SSH server. They end with the test.
package gitserve

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/workspace/git"
)

// repositories are what one server offers, and to whom.
type repositories struct {
	mu     sync.Mutex
	byName map[string]repository
	seen   map[string]bool
}

type repository struct {
	gitDir string
	// admitted is empty for a public repository.
	admitted []string
}

func (r repository) admits(identity string) bool {
	return len(r.admitted) == 0 || slices.Contains(r.admitted, identity)
}

func (r repository) lfs() git.LFSStore {
	return git.LFSStore(filepath.Join(r.gitDir, "lfs", "objects"))
}

func (r *repositories) add(name string, repo *gittest.Repo, admitted []string) {
	gitDir := repo.Git("rev-parse", "--absolute-git-dir")
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.byName = map[string]repository{}
	}
	r.byName[name] = repository{gitDir: gitDir, admitted: admitted}
}

// find takes NAME.git, with or without a slash in front.
func (r *repositories) find(path string) (repository, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	repo, found := r.byName[strings.TrimSuffix(strings.TrimPrefix(path, "/"), ".git")]
	return repo, found
}

func (r *repositories) see(identity string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.seen == nil {
		r.seen = map[string]bool{}
	}
	r.seen[identity] = true
}

// Seen returns, sorted, every USER:PASSWORD or public key that a client has offered.
func (r *repositories) Seen() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.seen))
}
