package gitcache

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// scratch is a repository for one job, which borrows the store's objects. As nothing of it lasts,
// a crash leaves no lock behind, and the store needs no configuration.
type scratch struct{ git.Layout }

func (r *repository) newScratch(format git.Format) (scratch, error) {
	dir, err := os.MkdirTemp(r.cache.temp, "git-"+r.id+"-")
	if err != nil {
		return scratch{}, err
	}
	gitDir := filepath.Join(dir, ".git")
	s := scratch{git.Layout{WorkTree: dir, GitDir: gitDir, CommonDir: gitDir, Format: format}}
	files := map[string]string{
		"HEAD": "ref: refs/heads/godel-unborn\n", "refs/": "", "objects/pack/": "",
		"config":                  scratchConfig(format),
		"objects/info/alternates": r.path("store", "objects") + "\n",
	}
	if err := git.WriteFiles(gitDir, files); err != nil {
		s.remove()
		return scratch{}, err
	}
	return s, nil
}

// reader returns a scratch for jobs that leave nothing in it. They share one, since making and
// removing its folders takes as long as a small git command.
func (r *repository) reader(format git.Format) (s scratch, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if s, found := r.readers[format]; found && git.Exists(s.GitDir, "HEAD") {
		return s, nil
	}
	if s, err = r.newScratch(format); err == nil {
		r.readers[format] = s
	}
	return s, err
}

func (s scratch) remove() { _ = os.RemoveAll(s.WorkTree) }

// isolated is for work on objects, which nobody's configuration may change.
func (s scratch) isolated() git.Runner {
	runner := s.Runner()
	runner.Isolated = true
	return runner
}

// assume tells git what the store holds of one origin.
func (s scratch) assume(known *fetched) error {
	var refs strings.Builder
	for _, id := range known.Tips {
		fmt.Fprintf(&refs, "%s refs/known/%s\n", id, id)
	}
	files := map[string]string{"packed-refs": refs.String()}
	if len(known.Shallow) > 0 {
		files["shallow"] = lines(known.Shallow)
	}
	return git.WriteFiles(s.GitDir, files)
}

// assumePartial lets git accept that objects which the store's promisor packs refer to are missing.
func (s scratch) assumePartial() error {
	return git.WriteFiles(s.GitDir, map[string]string{"config": scratchConfig(s.Format) + git.PromisorConfig})
}

func scratchConfig(format git.Format) string {
	return format.Config(false) + "[lfs]\n\tstorage = lfs\n"
}

func lines(items []string) string { return strings.Join(items, "\n") + "\n" }
