package vt

import (
	"bytes"
	"slices"
)

// Resize wraps the main screen's text anew. The alternate one is cut, since its program will draw it again.
func (t *Terminal) Resize(rows, cols int) {
	if rows, cols = boundedSize(rows, cols); rows == t.rows && cols == t.cols {
		return
	}
	t.rewrap(rows, cols)
	lines := make([]line, rows)
	copy(lines, t.alternate.lines)
	for y := range lines {
		lines[y].wrapped = false
		lines[y].truncate(cols)
	}
	t.alternate.lines, t.alternate.x, t.alternate.y = lines, min(t.alternate.x, cols-1), min(t.alternate.y, rows-1)
	t.rows, t.cols, t.top, t.bottom = rows, cols, 0, rows-1
}

// rewrap prints the main screen on a terminal of the new size, and takes that one's lines.
func (t *Terminal) rewrap(rows, cols int) {
	next, old := New(rows, cols), &t.main
	// The line at the top may have begun in the history.
	whole := bytes.LastIndexByte(t.history, '\n') + 1
	next.history = slices.Clone(t.history[:whole])
	_, _ = next.Write(t.history[whole:])
	var x, y int
	for row, l := range old.lines[:old.lastUsed()+1] {
		if row > 0 && !old.lines[row-1].wrapped {
			next.escape("E")
		}
		l.cells = l.used()
		if row == old.y {
			l.extend(old.x)
			x, y = next.main.x, next.scrolled+next.main.y
		}
		for column, moved := range l.cells {
			if moved.character != rightHalf {
				next.put(moved, widthOf(moved.character))
			}
			if row == old.y && column < old.x {
				x, y = next.main.x, next.scrolled+next.main.y
			}
		}
	}
	t.history, old.lines, old.x, old.y = next.history, next.main.lines, x, max(y-next.scrolled, 0)
}
