package snapstore

import (
	"bufio"
	"fmt"
	"slices"
	"sort"
	"strings"
)

const (
	contextLines = 3
	// maxEdits bounds the search for a shortest script, whose memory is its square.
	maxEdits = 1024
)

// change replaces the lines [fromA, toA) of one text with [fromB, toB) of the other.
type change struct{ fromA, toA, fromB, toB int }

func writeHunks(out *bufio.Writer, a, b []string) {
	write := func(sign byte, lines []string) {
		for _, line := range lines {
			_ = out.WriteByte(sign)
			_, _ = out.WriteString(line)
			if !strings.HasSuffix(line, "\n") {
				_, _ = out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	m := matcher{a: a, b: b}
	m.compare(change{0, len(a), 0, len(b)}, true)
	for changes := m.changes; len(changes) > 0; {
		count := 1
		for count < len(changes) && changes[count].fromA-changes[count-1].toA <= 2*contextLines {
			count++
		}
		first, last := changes[0], changes[count-1]
		lead, trail := min(contextLines, first.fromA), min(contextLines, len(a)-last.toA)
		fmt.Fprintf(out, "@@ -%s +%s @@\n", lineRange(first.fromA-lead, last.toA+trail), lineRange(first.fromB-lead, last.toB+trail))
		next := first.fromA - lead
		for _, c := range changes[:count] {
			write(' ', a[next:c.fromA])
			write('-', a[c.fromA:c.toA])
			write('+', b[c.fromB:c.toB])
			next = c.toA
		}
		write(' ', a[next:next+trail])
		changes = changes[count:]
	}
}

func lineRange(from, to int) string {
	switch to - from {
	case 0:
		return fmt.Sprintf("%d,0", from)
	case 1:
		return fmt.Sprint(to)
	}
	return fmt.Sprintf("%d,%d", from+1, to-from)
}

// matcher finds the changes between two texts, in order.
type matcher struct {
	a, b    []string
	changes []change
}

func (m *matcher) add(c change) {
	if last := len(m.changes) - 1; last >= 0 && m.changes[last].toA == c.fromA && m.changes[last].toB == c.fromB {
		m.changes[last].toA, m.changes[last].toB = c.toA, c.toB
	} else if c.fromA < c.toA || c.fromB < c.toB {
		m.changes = append(m.changes, c)
	}
}

// compare finds the fewest changes within r. Where they are too many it splits r at lines that each
// side has once, and failing that replaces all of it.
func (m *matcher) compare(r change, maySplit bool) {
	for r.fromA < r.toA && r.fromB < r.toB && m.a[r.fromA] == m.b[r.fromB] {
		r.fromA, r.fromB = r.fromA+1, r.fromB+1
	}
	for r.fromA < r.toA && r.fromB < r.toB && m.a[r.toA-1] == m.b[r.toB-1] {
		r.toA, r.toB = r.toA-1, r.toB-1
	}
	switch {
	case r.fromA == r.toA || r.fromB == r.toB:
		m.add(r)
	case m.shortest(r):
	case !maySplit:
		m.add(r)
	default:
		for _, anchor := range m.anchors(r) {
			m.compare(change{r.fromA, anchor[0], r.fromB, anchor[1]}, false)
			r.fromA, r.fromB = anchor[0]+1, anchor[1]+1
		}
		m.compare(r, false)
	}
}

// shortest is Myers's algorithm. It gives up after maxEdits.
func (m *matcher) shortest(r change) bool {
	a, b := m.a[r.fromA:r.toA], m.b[r.fromB:r.toB]
	// reach[d][i] is how far into a one gets with d edits, of which i are deletions.
	var reach [][]int
	inserts := func(d, i int) bool { return i == 0 || (i < d && reach[d-1][i-1] < reach[d-1][i]) }
	for d := 0; d <= maxEdits; d++ {
		row := make([]int, d+1)
		for i := range row {
			x := 0
			if d > 0 && inserts(d, i) {
				x = reach[d-1][i]
			} else if d > 0 {
				x = reach[d-1][i-1] + 1
			}
			y := x - (2*i - d)
			for x < len(a) && y < len(b) && a[x] == b[y] {
				x, y = x+1, y+1
			}
			if row[i] = x; x < len(a) || y < len(b) {
				continue
			}
			edits := make([]change, d)
			for ; d > 0; d-- {
				deleted := 0
				if !inserts(d, i) {
					deleted = 1
				}
				i -= deleted
				x := reach[d-1][i]
				y := x - (2*i - (d - 1))
				edits[d-1] = change{r.fromA + x, r.fromA + x + deleted, r.fromB + y, r.fromB + y + 1 - deleted}
			}
			for _, edit := range edits {
				m.add(edit)
			}
			return true
		}
		reach = append(reach, row)
	}
	return false
}

// anchors returns the longest run of lines that both sides have once and in the same order.
func (m *matcher) anchors(r change) [][2]int {
	type seen struct{ inA, inB, atB int }
	lines := map[string]seen{}
	for _, line := range m.a[r.fromA:r.toA] {
		lines[line] = seen{inA: lines[line].inA + 1}
	}
	for at := r.fromB; at < r.toB; at++ {
		if s, common := lines[m.b[at]]; common {
			lines[m.b[at]] = seen{s.inA, s.inB + 1, at}
		}
	}
	type link struct {
		at       [2]int
		previous *link
	}
	// ends[n] ends the run of n+1 lines that ends earliest in b.
	var ends []*link
	for at := r.fromA; at < r.toA; at++ {
		s := lines[m.a[at]]
		if s.inA != 1 || s.inB != 1 {
			continue
		}
		next := &link{at: [2]int{at, s.atB}}
		length := sort.Search(len(ends), func(n int) bool { return ends[n].at[1] > s.atB })
		if length > 0 {
			next.previous = ends[length-1]
		}
		if length == len(ends) {
			ends = append(ends, nil)
		}
		ends[length] = next
	}
	var run [][2]int
	if len(ends) > 0 {
		for l := ends[len(ends)-1]; l != nil; l = l.previous {
			run = append(run, l.at)
		}
	}
	slices.Reverse(run)
	return run
}
