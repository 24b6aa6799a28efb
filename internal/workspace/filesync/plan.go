package filesync

import (
	"slices"
	"strings"
)

// pair is one path on both sides, and what is to be done about it.
type pair struct {
	path      string
	now, base [2]entry
	// parent is nil at the top.
	parent *pair
	// skipped is ignored or unreadable if the path, or one above it, is so on either side.
	skipped kind
	// excluded says that the local rules ignore the path. If it is synced all the same, a side tracks it.
	excluded bool
	// receiveOnly is for a local entry that is ignored, and that the user's repository does not track.
	// heldBack says that it has a change, which therefore stays here.
	receiveOnly, heldBack bool
	// live says that something below stays and is synced, and pinned that something stays and is not.
	live, pinned bool
	// conflict says that one side's file must move aside before anything else can happen here or below.
	conflict bool
	// after is the base once all changes are done, and changes are each side's.
	after   [2]entry
	changes [2][]change
	// unsettled keeps the base as it is.
	unsettled bool
}

func other(side int) int { return 1 - side }

// pairUp returns every path of either side, parents first, with the hashes that the base vouches for.
func pairUp(listings [2]listing, agreed base) []*pair {
	size := max(len(listings[local].entries), len(listings[remote].entries))
	byPath, pairs := make(map[string]*pair, size), make([]*pair, 0, size)
	for side, found := range listings {
		for _, each := range found.entries {
			p := byPath[each.path]
			if p == nil {
				p = &pair{path: each.path, base: agreed.entries[each.path], parent: byPath[parentOf(each.path)]}
				byPath[each.path], pairs = p, append(pairs, p)
			}
			if p.now[side] = each.entry; each.kind == file && each.stamp == p.base[side].stamp {
				p.now[side].content = p.base[side].content
			}
		}
	}
	for _, p := range pairs {
		mine, theirs, here := p.now[local].kind, p.now[remote].kind, &listings[local]
		onlyTheirs := theirs != absent && theirs != mine
		p.receiveOnly = here.excluded[p.path] && !here.tracked.covers(p.path, mine)
		p.excluded = here.excluded[p.path] || (p.parent != nil && p.parent.excluded) || (onlyTheirs && here.ignores(p.path, theirs == directory))
		isTracked := func(of kind) bool {
			return here.tracked.covers(p.path, of) || listings[remote].tracked.covers(p.path, of)
		}
		switch {
		case p.parent != nil && p.parent.skipped != absent:
			p.skipped = p.parent.skipped
		case mine == ignored || theirs == ignored || agreed.withheld[p.path]:
			p.skipped = ignored
		// The sandbox's own ignore files may say otherwise about what is new, or it may lie.
		case p.excluded && onlyTheirs && theirs != p.base[local].kind && !isTracked(theirs):
			p.skipped = ignored
		case mine == unreadable || theirs == unreadable:
			p.skipped = unreadable
		}
	}
	return pairs
}

// needsHash is false for a file whose size alone shows that it is like no other.
func (p *pair) needsHash(side int) bool {
	now := p.now[side]
	couldEqual := func(e entry) bool { return e.kind == file && e.size == now.size }
	return p.skipped == absent && now.kind == file && now.content == "" && (couldEqual(p.base[side]) || couldEqual(p.now[other(side)]))
}

func (p *pair) hasChanged(side int) bool { return !p.now[side].sameAs(p.base[side]) }

// decide fills in each pair's changes. It does no I/O.
func decide(pairs []*pair) {
	for _, p := range slices.Backward(pairs) {
		if p.skipped == absent {
			p.decide()
		} else {
			p.unsettled = p.skipped == unreadable
		}
		if p.parent != nil {
			stays := p.after[local].kind != absent || p.conflict
			p.parent.live = p.parent.live || stays
			p.parent.pinned = p.parent.pinned || p.skipped != absent || p.unsettled
		}
	}
	for _, p := range pairs {
		if p.parent != nil && p.parent.conflict {
			p.conflict, p.unsettled, p.changes = true, true, [2][]change{}
		}
	}
}

func (p *pair) decide() {
	p.after = p.now
	if p.now[local].sameAs(p.now[remote]) {
		p.agreeOnMode()
		return
	}
	if p.receiveOnly && p.hasChanged(local) {
		p.after, p.heldBack, p.unsettled = [2]entry{}, true, true
		return
	}
	// An edit wins over a deletion.
	from := local
	switch bothChanged := p.hasChanged(local) && p.hasChanged(remote); {
	case !p.hasChanged(local), bothChanged && p.now[local].kind == absent:
		from = remote
	case bothChanged && p.now[remote].kind != absent:
		p.keepBoth()
		return
	}
	switch replaced := p.now[other(from)]; {
	case replaced.kind != directory || (!p.live && !p.pinned && replaced.size == 0):
		p.copy(from)
	case p.now[from].kind != absent:
		p.keepBoth()
	case p.live:
		p.copy(other(from))
	default:
		// The folder is deleted but for its ignored files. The base remembers that it is not new.
		p.after, p.unsettled = [2]entry{}, true
	}
}

// keepBoth leaves the name to a folder, or else to the local file. The next pass copies both.
func (p *pair) keepBoth() {
	loser := remote
	if p.now[remote].kind == directory {
		loser = local
	}
	p.conflict, p.unsettled = true, true
	p.changes[loser] = []change{{verb: moveAside, path: p.path}}
}

func (p *pair) copy(from int) {
	to := other(from)
	seen, wanted := p.now[to], p.now[from]
	if seen.kind != absent && (wanted.kind == absent || wanted.kind == directory || seen.kind == directory) {
		p.changes[to], seen = []change{{verb: remove, path: p.path, seen: seen}}, entry{}
	}
	if seen.kind == file && wanted.kind == file {
		// One side may have changed the content, and the other the mode.
		mode, changed := p.changedMode()
		if wanted.mode = seen.mode; changed {
			wanted.mode = mode
			p.setMode(from, mode)
		}
	}
	if p.after[to] = wanted; wanted.kind != absent {
		p.changes[to] = append(p.changes[to], change{verb: put, path: p.path, seen: seen, wanted: wanted})
	}
}

// changedMode prefers the local one.
func (p *pair) changedMode() (mode uint32, changed bool) {
	for side, now := range p.now {
		if now.kind == p.base[side].kind && now.mode != p.base[side].mode {
			return now.mode, true
		}
	}
	return 0, false
}

// agreeOnMode lets what the two sides had before they first met differ by a umask.
func (p *pair) agreeOnMode() {
	mode, changed := p.changedMode()
	if mine := p.now[local]; mine.kind != p.base[local].kind && (mine.mode^p.now[remote].mode)&0o100 != 0 {
		mode, changed = mine.mode, true
	}
	if changed {
		p.setMode(local, mode)
		p.setMode(remote, mode)
	}
}

func (p *pair) setMode(side int, mode uint32) {
	if seen := p.now[side]; seen.mode != mode {
		p.changes[side] = append(p.changes[side], change{verb: setMode, path: p.path, seen: seen, wanted: entry{kind: seen.kind, mode: mode}})
	}
}

// changesOf puts one side's changes in order, each with its pair.
func changesOf(pairs []*pair, side int) (changes []change, owners []*pair) {
	add := func(p *pair, removals bool) {
		for _, c := range p.changes[side] {
			if (c.verb == remove) == removals {
				changes, owners = append(changes, c), append(owners, p)
			}
		}
	}
	for _, p := range slices.Backward(pairs) {
		add(p, true)
	}
	for _, p := range pairs {
		add(p, false)
	}
	return changes, owners
}

// manyFiles is where losing over half of a folder's files stops looking like everyday work.
const manyFiles = 20

// deletions counts the files that the plan deletes because side lacks them, and reports whether that
// looks like an accident: side has no files left, or none but hidden ones, or has lost most of many.
func deletions(pairs []*pair, side int) (count int, suspect bool) {
	var before, left, visibleGone, visibleLeft int
	for _, p := range pairs {
		visible := !strings.HasPrefix(p.path, ".")
		if kind := p.base[side].kind; kind == file || kind == link {
			before++
		}
		if kind := p.now[side].kind; kind == file || kind == link {
			if left++; visible {
				visibleLeft++
			}
		}
		if changes := p.changes[other(side)]; len(changes) == 1 && changes[0].verb == remove && changes[0].seen.kind != directory {
			if count++; visible {
				visibleGone++
			}
		}
	}
	return count, (count > 0 && left == 0) || (visibleGone > 0 && visibleLeft == 0) || (count >= manyFiles && 2*left < before)
}
