package gitwork

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// recordsOf returns the prefix of the refs in which pulls of a sandbox remember what they did.
func recordsOf(sandboxID string) string { return "refs/godel/pulls/" + sandboxID + "/" }

// hashed stands for a branch in the name of a record. Records outlive their branches, and could clash as paths.
func hashed(name string) string {
	hash := sha256.Sum256([]byte(strings.TrimPrefix(name, branchRefs)))
	return fmt.Sprintf("%x", hash[:8])
}

// refUpdate plans a pull's changes to refs, which are then made all at once or not at all.
type refUpdate struct {
	// refs has them as they will be, and folders a ref below each of their folders.
	refs, folders map[string]string
	// busy maps the branches that must stay where they are to the reason.
	busy   map[string]string
	script strings.Builder
}

func (u *refUpdate) note(name, id string) {
	u.refs[name] = id
	for dir := path.Dir(name); dir != "." && u.folders[dir] == ""; dir = path.Dir(dir) {
		u.folders[dir] = name
	}
}

// set fails the update if someone else moves the ref meanwhile. With "" it deletes the ref.
func (u *refUpdate) set(name, id string) {
	switch current := u.refs[name]; {
	case current == id:
	case current == "":
		fmt.Fprintln(&u.script, "create", name, id)
	case id == "":
		fmt.Fprintln(&u.script, "delete", name, current)
	default:
		fmt.Fprintln(&u.script, "update", name, id, current)
	}
	u.note(name, id)
}

// clash returns a ref that cannot exist beside that one, or "".
func (u *refUpdate) clash(name string) string {
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if u.refs[dir] != "" {
			return dir
		}
	}
	return u.folders[name]
}

func (p *puller) makeRefs(ctx context.Context, contents header) error {
	update, err := p.readRefs(ctx)
	if err != nil {
		return err
	}
	own := ownBranch(p.SandboxID)
	p.result.Branch, p.result.Commit = p.Branch, contents.tip
	obstacle, err := p.placeTip(ctx, update, contents.tip)
	if obstacle != "" && !p.Exact && p.Branch != own {
		p.notef("Branch %s %s, so the work is on %s.", p.Branch, obstacle, own)
		p.result.Branch = own
		obstacle, err = p.place(ctx, update, p.SandboxID, branchRefs+own, contents.tip)
	}
	if err != nil {
		return err
	}
	if obstacle != "" {
		return api.Errorf(api.CodeConflict, "branch %s %s: pull to another branch", p.result.Branch, obstacle)
	}
	for _, other := range contents.others {
		if err := p.placeOther(ctx, update, other); err != nil {
			return err
		}
	}
	if update.script.Len() > 0 {
		_, err = p.git.Feed(ctx, update.script.String(), "update-ref", "--no-deref", "-m", "godel pull "+p.SandboxID, "--stdin")
	}
	return err
}

// placeOther puts the sandbox's id in the name, so that no tag of the agent's passes for one of the user's.
func (p *puller) placeOther(ctx context.Context, update *refUpdate, other ref) error {
	prefix, rest := splitRef(other.name)
	start := prefix + ownBranch(p.SandboxID) + "."
	if prefix == otherRefs {
		start = "refs/godel/" + p.SandboxID + "/"
	}
	name := start + rest
	obstacle, err := p.place(ctx, update, p.SandboxID, name, other.id)
	if obstacle != "" || err != nil {
		name = start + other.id[:12]
		obstacle, err = p.place(ctx, update, p.SandboxID, name, other.id)
	}
	switch {
	case err != nil:
	case obstacle != "":
		p.notef("%s %s, so the sandbox's %q, which is %s, has no name here.", name, obstacle, other.name, other.id)
	case prefix == branchRefs:
		p.result.Others = append(p.result.Others, strings.TrimPrefix(name, branchRefs))
	default:
		p.result.Refs = append(p.result.Refs, name)
	}
	return err
}

func (p *puller) readRefs(ctx context.Context) (*refUpdate, error) {
	update := &refUpdate{refs: map[string]string{}, folders: map[string]string{}, busy: map[string]string{}}
	refs, err := p.git.Output(ctx, "for-each-ref", "--format=%(refname) %(objectname) %(symref)", branchRefs, tagRefs+"godel", noteRefs+"godel", "refs/godel")
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(refs) {
		ref, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		id, aliasOf, _ := strings.Cut(rest, " ")
		if update.note(ref, id); aliasOf != "" {
			update.busy[ref] = "is another name for " + aliasOf
		}
	}
	worktrees, err := p.git.Output(ctx, "worktree", "list", "--porcelain")
	if err != nil {
		return nil, err
	}
	for line := range strings.SplitSeq(worktrees, "\n") {
		if ref, ok := strings.CutPrefix(line, "branch "); ok {
			update.busy[ref] = "is checked out"
		}
	}
	// During a rebase HEAD is detached, yet the work tree will write to its branch.
	common := os.DirFS(p.commonDir)
	for _, pattern := range []string{"rebase-*/head-name", "worktrees/*/rebase-*/head-name"} {
		files, _ := fs.Glob(common, pattern)
		for _, file := range files {
			ref, _ := fs.ReadFile(common, file)
			update.busy[strings.TrimSpace(string(ref))] = "is being rebased"
		}
	}
	return update, nil
}

// place points a ref at an object for a sandbox, or says what stands in the way.
//
// Two records go with the ref: what the last pull put there, and the floor, which is what was
// there that no pull of this sandbox put there. The floor must stay in the ref's history.
func (p *puller) place(ctx context.Context, update *refUpdate, sandboxID, name, id string) (obstacle string, err error) {
	current := update.refs[name]
	switch clash := update.clash(name); {
	case current == id:
		return "", nil
	case update.busy[name] != "":
		return update.busy[name], nil
	case clash != "":
		return "clashes with " + strings.Replace(clash, branchRefs, "branch ", 1), nil
	}
	last := recordsOf(sandboxID) + hashed(name)
	floor := current
	if current != "" && current == update.refs[last] {
		floor = update.refs[last+floorSuffix]
	}
	if floor != "" {
		if err := p.git.Run(ctx, "merge-base", "--is-ancestor", floor, id); git.ExitedWith(err, 1) {
			return "has other commits", nil
		} else if err != nil {
			return "", err
		}
	}
	update.move(sandboxID, name, id, floor)
	return "", nil
}

const floorSuffix = "-floor"

// move sets a ref and its two records.
func (u *refUpdate) move(sandboxID, name, id, floor string) {
	last := recordsOf(sandboxID) + hashed(name)
	u.set(name, id)
	u.set(last, id)
	u.set(last+floorSuffix, floor)
}
