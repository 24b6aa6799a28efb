package gitcache

import (
	"context"
	"errors"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

// Push is work for a branch of the source.
type Push struct {
	// Bundle is a path, or "" if the work is unchanged and Base is to be pushed.
	Base, Branch, Bundle string
	// Holder is an earlier sandbox whose push made the branch, and left it at the commit Held.
	Holder, Held string
	// Replace lets the work take the place of the holder's, which then gets that sandbox's own branch.
	Replace bool
}

// Push makes the tip of the work a branch of the source, with its new LFS objects. It reports whether
// pushes alone have made and moved that branch. Commits inside submodules are not pushed.
func (c *Cache) Push(ctx context.Context, source Source, work Push) (owned bool, err error) {
	if err := checkBranch(work.Branch); err != nil {
		return false, err
	}
	for _, id := range []string{work.Base, work.Held} {
		if id != "" && !git.IsID(id) {
			return false, refError("%q is not a commit id", id)
		}
	}
	to, err := source.origin()
	if err != nil || (work.Base == "" && work.Bundle == "") {
		return false, err
	}
	r, release := c.acquire(source.Team, to)
	defer release()
	owned, err = r.push(ctx, to, work)
	return owned, to.userError(err)
}

func (r *repository) push(ctx context.Context, to origin, work Push) (owned bool, err error) {
	base := work.Base
	// The store may have been pruned since the sandbox began.
	known, err := share(ctx, r.fetching, to.job("base", base), func(ctx context.Context) (*fetched, error) {
		err := r.makeFolders()
		if err == nil && base != "" {
			_, err = r.fetchCommit(ctx, to, base)
		}
		return r.fetched(to), err
	})
	if err != nil {
		return false, err
	}
	format := git.FormatOf(base)
	if to.local != nil {
		format = to.local.Format
	}
	// The agent's objects stay out of the store, which other sandboxes can read.
	s, err := r.newScratch(format)
	if err != nil {
		return false, err
	}
	defer s.remove()
	if err := s.assume(known); err != nil {
		return false, err
	}
	if known.Partial {
		if err := s.assumePartial(); err != nil {
			return false, err
		}
	}
	pulled, err := gitwork.Pull(ctx, work.Bundle, gitwork.Target{Repo: s.WorkTree, SandboxID: "push", Base: base})
	if err != nil {
		return false, err
	}
	if err := r.pushLFS(ctx, s, to, base); err != nil {
		return false, err
	}
	if to.isPartial() && work.Bundle != "" {
		if err := s.handOver(ctx, *to.local); err != nil {
			return false, err
		}
	}
	err = r.connect(ctx, s, to, func(runner git.Runner) (err error) {
		owned, err = work.send(ctx, runner, to, pulled.Commit)
		return err
	})
	return owned, err
}

// send forces nothing but a branch that is still where its holder left it.
func (work Push) send(ctx context.Context, runner git.Runner, to origin, commit string) (owned bool, err error) {
	branch := "refs/heads/" + work.Branch
	listing, err := runner.Output(ctx, "ls-remote", "--end-of-options", remoteName, branch)
	if err != nil {
		return false, err
	}
	isHeld := work.Held != "" && slices.Contains(strings.Split(listing, "\n"), work.Held+"\t"+branch)
	args, refspecs := []string{"push", "--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"}, []string{commit + ":" + branch}
	if to.local != nil {
		// Whatever the source allows others, the agent's files must not land in its work tree.
		args = append(args, "--no-thin", "--receive-pack="+git.OfflineCommand+" -c receive.denyCurrentBranch=refuse -c receive.autogc=false receive-pack")
	}
	if isHeld && work.Replace {
		if err := runner.Run(ctx, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--update-shallow", "--end-of-options", remoteName, branch); err != nil {
			return false, err
		}
		if runner.Run(ctx, "merge-base", "--is-ancestor", work.Held, commit) != nil {
			args = append(args, "--atomic", "--force-with-lease="+branch+":"+work.Held)
			refspecs = append(refspecs, work.Held+":refs/heads/"+api.DefaultBranch(work.Holder))
		}
	}
	err = runner.WithConfig("advice.pushUpdateRejected=false").Run(ctx, slices.Concat(args, []string{"--end-of-options", remoteName}, refspecs)...)
	return err == nil && (listing == "" || isHeld), err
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
