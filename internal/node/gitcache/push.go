package gitcache

import (
	"context"
	"errors"
	"slices"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/internal/workspace/gitwork"
)

// Push makes the tip of saved work a branch of the source, with its new LFS objects. It never
// forces. If bundlePath is "", the work is unchanged and base is pushed. Commits inside submodules
// are not pushed.
func (c *Cache) Push(ctx context.Context, source Source, base, branch, bundlePath string) error {
	if err := checkBranch(branch); err != nil {
		return err
	}
	if base != "" && !git.IsID(base) {
		return refError("%q is not a commit id", base)
	}
	to, err := source.origin()
	if err != nil || (base == "" && bundlePath == "") {
		return err
	}
	r, release := c.acquire(source.Team, to)
	defer release()
	return to.userError(r.push(ctx, to, base, branch, bundlePath))
}

func (r *repository) push(ctx context.Context, to origin, base, branch, bundlePath string) error {
	// The store may have been pruned since the sandbox began.
	known, err := share(ctx, r.fetching, to.job("base", base), func(ctx context.Context) (*fetched, error) {
		err := r.makeFolders()
		if err == nil && base != "" {
			_, err = r.fetch(ctx, to, []string{base}, addTips)
		}
		return r.fetched(to), err
	})
	if err != nil {
		return err
	}
	format := git.FormatOf(base)
	if to.local != nil {
		format = to.local.Format
	}
	// The agent's objects stay out of the store, which other sandboxes can read.
	s, err := r.newScratch(format)
	if err != nil {
		return err
	}
	defer s.remove()
	if err := s.assume(known); err != nil {
		return err
	}
	pulled, err := gitwork.Pull(ctx, bundlePath, gitwork.Target{Repo: s.WorkTree, SandboxID: "push", Base: base})
	if err != nil {
		return err
	}
	if err := r.pushLFS(ctx, s, to, base); err != nil {
		return err
	}
	args := []string{"push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"}
	if to.local != nil {
		// Whatever the source allows others, the agent's files must not land in its work tree.
		args = append(args, "--receive-pack=git -c receive.denyCurrentBranch=refuse -c receive.autogc=false receive-pack")
	}
	return r.connect(ctx, s, to, func(runner git.Runner) error {
		return runner.WithConfig("advice.pushUpdateRejected=false").Run(ctx, append(args, "--end-of-options", remoteName, pulled.Commit+":refs/heads/"+branch)...)
	})
}

// pushLFS goes by the .lfsconfig of base, so that the agent cannot choose whom the host calls.
func (r *repository) pushLFS(ctx context.Context, s scratch, to origin, base string) error {
	oids := s.lfs().List()
	if len(oids) == 0 {
		return nil
	}
	if to.local != nil {
		store, err := to.local.Runner().LFSStore(ctx, to.local.CommonDir)
		if err != nil {
			return err
		}
		for _, oid := range oids {
			if err := store.Copy(s.lfs(), oid); err != nil {
				return err
			}
		}
		return nil
	}
	if !git.HasLFS() {
		return errors.New("the work has LFS objects: install git-lfs to push it")
	}
	const perCommand = 500
	for batch := range slices.Chunk(oids, perCommand) {
		if err := r.runLFS(ctx, s, to, base, append([]string{"push", "--object-id", remoteName}, batch...)...); err != nil {
			return err
		}
	}
	return nil
}
