package gitwork

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// recordsOf returns the prefix of the refs in which pulls of a sandbox remember what they did.
func recordsOf(sandboxID string) string { return "refs/godel/pulls/" + sandboxID + "/" }

// branchState is what decides whether a pull may move a branch.
type branchState struct {
	refs map[string]string
	// busy maps the branches that must stay where they are to the reason.
	busy map[string]string
}

func (p *puller) makeBranches(ctx context.Context, contents header) error {
	state, err := p.readBranches(ctx)
	if err != nil {
		return err
	}
	own := ownBranch(p.SandboxID)
	p.result.Branch, p.result.Commit = p.Branch, contents.tip
	obstacle, err := p.place(ctx, state, p.Branch, contents.tip)
	if obstacle != "" && !p.Exact && p.Branch != own {
		p.notef("Branch %s %s, so the work is on %s.", p.Branch, obstacle, own)
		p.result.Branch = own
		obstacle, err = p.place(ctx, state, own, contents.tip)
	}
	if err != nil {
		return err
	}
	if obstacle != "" {
		return api.Errorf(api.CodeConflict, "branch %s %s: pull to another branch", p.result.Branch, obstacle)
	}
	for _, other := range contents.others {
		name := own + "." + other.name
		if obstacle, err = p.place(ctx, state, name, other.commit); obstacle != "" || err != nil {
			name = own + "." + other.commit[:12]
			obstacle, err = p.place(ctx, state, name, other.commit)
		}
		switch {
		case err != nil:
			return err
		case obstacle != "":
			p.notef("Branch %s %s, so the sandbox's %q, commit %s, is on no branch.", name, obstacle, other.name, other.commit)
		default:
			p.result.Others = append(p.result.Others, name)
		}
	}
	return nil
}

func (p *puller) readBranches(ctx context.Context) (branchState, error) {
	state := branchState{refs: map[string]string{}, busy: map[string]string{}}
	refs, err := p.git.Output(ctx, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", "refs/heads", recordsOf(p.SandboxID))
	if err != nil {
		return state, err
	}
	for line := range strings.Lines(refs) {
		ref, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		id, aliasOf, _ := strings.Cut(rest, " ")
		if state.refs[ref] = id; aliasOf != "" {
			state.busy[ref] = "is another name for " + aliasOf
		}
	}
	worktrees, err := p.git.Output(ctx, "worktree", "list", "--porcelain")
	if err != nil {
		return state, err
	}
	for line := range strings.SplitSeq(worktrees, "\n") {
		if ref, ok := strings.CutPrefix(line, "branch "); ok {
			state.busy[ref] = "is checked out"
		}
	}
	// During a rebase HEAD is detached, yet the work tree will write to its branch.
	common := os.DirFS(p.commonDir)
	for _, pattern := range []string{"rebase-*/head-name", "worktrees/*/rebase-*/head-name"} {
		files, _ := fs.Glob(common, pattern)
		for _, file := range files {
			ref, _ := fs.ReadFile(common, file)
			state.busy[strings.TrimSpace(string(ref))] = "is being rebased"
		}
	}
	return state, nil
}

// place points a branch at commit, or says what stands in the way.
//
// Two records go with the branch: what the last pull put there, and the floor, which is what was
// there that no pull of this sandbox put there. The floor must stay in the branch's history.
func (p *puller) place(ctx context.Context, state branchState, name, commit string) (obstacle string, err error) {
	ref := "refs/heads/" + name
	current := state.refs[ref]
	if current == commit {
		return "", nil
	}
	if reason := state.busy[ref]; reason != "" {
		return reason, nil
	}
	for other := range state.refs {
		if git.Nested(ref, other) {
			return "clashes with branch " + strings.TrimPrefix(other, "refs/heads/"), nil
		}
	}
	// Hashed, because the records outlive their branches and could clash as paths.
	hash := sha256.Sum256([]byte(name))
	lastRef := fmt.Sprintf("%s%x", recordsOf(p.SandboxID), hash[:8])
	floorRef := lastRef + "-floor"
	floor := current
	if current != "" && current == state.refs[lastRef] {
		floor = state.refs[floorRef]
	}
	updates := fmt.Sprintf("create %s %s\n", ref, commit)
	if current != "" {
		updates = fmt.Sprintf("update %s %s %s\n", ref, commit, current)
	}
	updates += fmt.Sprintf("update %s %s\n", lastRef, commit)
	if floor != "" {
		if err := p.git.Run(ctx, "merge-base", "--is-ancestor", floor, commit); git.ExitedWith(err, 1) {
			return "has other commits", nil
		} else if err != nil {
			return "", err
		}
		updates += fmt.Sprintf("update %s %s\n", floorRef, floor)
	} else if state.refs[floorRef] != "" {
		updates += fmt.Sprintf("delete %s\n", floorRef)
	}
	if _, err := p.git.Feed(ctx, updates, "update-ref", "--no-deref", "-m", "godel pull "+p.SandboxID, "--stdin"); err != nil {
		return "", err
	}
	state.refs[ref] = commit
	return "", nil
}
