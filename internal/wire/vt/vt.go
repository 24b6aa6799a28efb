// Package vt follows what a program writes to an xterm, so that its screen can be drawn again on
// another terminal, and the modes that it has set can be undone.
//
// The guest links it, so it is small: it keeps text, colours and modes, and drops images and links.
// No output makes it fail or grow without bound.
package vt

import "cmp"

// A window that claims to be larger is followed only this far.
const maxRows, maxCols = 500, 1000

// Terminal is the state of one terminal. It is not safe for concurrent use.
type Terminal struct {
	rows, cols int
	// screen is &main or &alternate.
	screen          *screen
	main, alternate screen
	// history has the rows that have scrolled off the main screen, as output that draws them.
	history []byte
	// scrolled counts those rows.
	scrolled int
	// top and bottom are the first and the last row that scroll.
	top, bottom int
	modes       modes
	// last is the character that a repeat prints.
	last rune

	parser parser
	// asked says that there was a query since TakeQueries, and answers are this terminal's own.
	asked   bool
	answers []byte
}

// New returns an empty terminal.
func New(rows, cols int) *Terminal {
	t := new(Terminal)
	t.rows, t.cols = boundedSize(rows, cols)
	t.reset()
	return t
}

func boundedSize(rows, cols int) (int, int) {
	// A wide character needs two columns.
	return clamp(cmp.Or(rows, 24), 1, maxRows), clamp(cmp.Or(cols, 80), 2, maxCols)
}

func clamp(value, least, most int) int { return max(least, min(value, most)) }

func (t *Terminal) reset() {
	t.main, t.alternate = screen{lines: make([]line, t.rows)}, screen{lines: make([]line, t.rows)}
	t.screen, t.top, t.bottom, t.modes = &t.main, 0, t.rows-1, modes{}
}

// TakeQueries reports whether the program has asked its terminal anything since the last call. It
// also returns answers to the queries that programs wait for: what the terminal is, and where its cursor is.
func (t *Terminal) TakeQueries() (answers []byte, asked bool) {
	answers, asked = t.answers, t.asked
	t.answers, t.asked = nil, false
	return answers, asked
}

func (t *Terminal) answer(text string) {
	const most = 1024
	if t.asked = true; len(t.answers) < most {
		t.answers = append(t.answers, text...)
	}
}
