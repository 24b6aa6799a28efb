package gitwork

import (
	"context"
	"fmt"
	"strings"
	"time"
)

// Attempt is what decides between sandboxes that name one branch.
type Attempt struct {
	Created          time.Time
	Ended, Succeeded bool
}

// holder is the sandbox whose work is on a branch that a pull has made. Its record is a ref, which
// points where that pull left the branch and has the rest in its name.
type holder struct {
	record, sandboxID string
	created           int64
	succeeded         bool
}

func holdersOf(branch string) string { return "refs/godel/holders/" + hashed(branch) }

// holder returns one with no sandbox if the branch is the user's, or the user has moved it.
func (u *refUpdate) holder(branch string) (found holder) {
	found.record = u.folders[holdersOf(branch)]
	if found.record != "" && u.refs[found.record] == u.refs[branch] {
		fields := strings.ReplaceAll(strings.TrimPrefix(found.record, holdersOf(branch)), "/", " ")
		_, _ = fmt.Sscan(fields, &found.created, &found.succeeded, &found.sandboxID)
	}
	return found
}

// placeTip gives a branch that a pull has made to the latest attempt that succeeded.
func (p *puller) placeTip(ctx context.Context, update *refUpdate, tip string) (obstacle string, err error) {
	branch := branchRefs + p.Branch
	if p.Exact || p.Branch == ownBranch(p.SandboxID) {
		return p.place(ctx, update, p.SandboxID, branch, tip)
	}
	current, other := update.refs[branch], update.holder(branch)
	isContested := other.sandboxID != "" && other.sandboxID != p.SandboxID
	switch wins := p.Succeeded && (!other.succeeded || p.Created.UnixNano() > other.created); {
	case isContested && wins && update.busy[branch] == "":
		// If its own branch is in the way, the record of its pull still holds its commit.
		kept := ownBranch(other.sandboxID)
		if obstacle, err = p.place(ctx, update, other.sandboxID, branchRefs+kept, current); err != nil {
			return "", err
		} else if obstacle == "" {
			p.result.Replaced = other.sandboxID
			p.notef("Branch %s had the work of %s, which is now on %s.", p.Branch, other.sandboxID, kept)
		}
		update.move(p.SandboxID, branch, tip, "")
	case isContested && !wins && other.succeeded && p.Ended:
		return "has the work of " + other.sandboxID + ", the latest attempt that succeeded", nil
	default:
		if obstacle, err = p.place(ctx, update, p.SandboxID, branch, tip); obstacle != "" || err != nil || (current != "" && other.sandboxID == "") {
			return obstacle, err
		}
	}
	record := fmt.Sprintf("%s/%d/%t/%s", holdersOf(branch), max(p.Created.UnixNano(), 0), p.Succeeded, p.SandboxID)
	if other.record != "" && other.record != record {
		update.set(other.record, "")
	}
	update.set(record, tip)
	return "", nil
}
