package filesync

import (
	"cmp"
	"path/filepath"
)

// transfer makes the planned changes. A pair with any that was not done becomes unsettled.
func (s *Session) transfer(here localSide, pairs []*pair, report *Report) (again bool, err error) {
	var changes [2][]change
	var owners [2][]*pair
	var moved, total int64
	for side := range 2 {
		changes[side], owners[side] = changesOf(pairs, side)
		for _, c := range changes[side] {
			if c.hasContent() {
				total += c.wanted.size
			}
		}
	}
	progress := func(bytes int) {
		if moved += int64(bytes); s.Progress != nil {
			s.Progress(moved, max(moved, total))
		}
	}
	for _, side := range []int{remote, local} {
		var outcomes []outcome
		if err == nil && len(changes[side]) > 0 {
			outcomes, err = s.change(here, pairs, side, changes[side], progress, report)
		}
		for index, p := range owners[side] {
			if index >= len(outcomes) {
				p.unsettled = true
				continue
			}
			c, o := changes[side][index], outcomes[index]
			p.recordOutcome(side, c, o)
			if side == local && o.aside != "" && p.receiveOnly {
				// The rule that ignores the file may not match its copy.
				s.base.withheld[childOf(parentOf(c.path), o.aside)], s.unsaved = true, true
			}
			report.note(side, c, o)
			again = again || o.status == putOff || o.aside != ""
		}
	}
	report.Bytes += moved
	return again, err
}

func (s *Session) change(here localSide, pairs []*pair, side int, changes []change, progress func(int), report *Report) (outcomes []outcome, err error) {
	err = here.use(func(f *folder) (err error) {
		if side == remote {
			outcomes, err = s.remote.push(f, changes, progress)
			return err
		}
		if err := s.withholdIgnored(pairs, changes); err != nil {
			return err
		}
		f.trash = &trash{top: filepath.Join(s.StateDir, trashDir), name: filepath.Base(s.Dir)}
		defer f.trash.close(report)
		outcomes, err = s.remote.pull(f, changes, progress)
		// If the base reached the disk before the files, a power cut would look like an edit of them.
		if flushErr := f.flush(changes); flushErr != nil {
			outcomes, err = nil, cmp.Or(err, flushErr)
		}
		return err
	})
	return outcomes, err
}

func (p *pair) recordOutcome(side int, c change, o outcome) {
	if o.status != done {
		p.unsettled = true
		return
	}
	// With no stamp, the next pass compares the content.
	if c.verb == put || c.verb == setMode {
		p.after[side].mode, p.after[side].stamp = o.result.mode, 0
	}
	// The source may have changed since it was listed, but then its stamp never matches again.
	if c.hasContent() {
		for each := range p.after {
			p.after[each].size, p.after[each].content = o.result.size, o.result.content
		}
	}
}
