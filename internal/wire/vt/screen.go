package vt

import (
	"bytes"
	"slices"
	"unicode"

	"golang.org/x/text/width"
)

// keptHistory is the least that is kept of the rows above the screen, in bytes.
const keptHistory = 128 << 10

// rightHalf is the character of the cell that a wide one to its left covers.
const rightHalf = -1

// cell is blank if its character is 0.
type cell struct {
	character rune
	// marks are accents, joiners and the like.
	marks [2]rune
	style style
}

type line struct {
	// cells may end before the screen's edge.
	cells []cell
	// wrapped says that the text goes on in the next line.
	wrapped bool
}

type cursor struct {
	// x is the number of columns once the last one has been written.
	x, y int
	pen  style
	// lineDrawing says which of two character sets draw lines, and shifted that the second is in use.
	lineDrawing [2]bool
	shifted     bool
}

type screen struct {
	lines []line
	cursor
	saved cursor
	// keyboards is the stack of the kitty keyboard protocol.
	keyboards []int
}

var drawnLines = []rune("◆▒␉␌␍␊°±␤␋┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│≤≥π≠£·")

func (c *cursor) translate(character byte) rune {
	if character >= '`' && (c.shifted && c.lineDrawing[1] || !c.shifted && c.lineDrawing[0]) {
		return drawnLines[character-'`']
	}
	return rune(character)
}

func widthOf(character rune) int {
	const firstMark = 0x300
	if character < firstMark {
		return 1
	}
	if unicode.In(character, unicode.Mn, unicode.Me, unicode.Cf) {
		return 0
	}
	if kind := width.LookupRune(character).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
		return 2
	}
	return 1
}

func (t *Terminal) print(character rune) {
	if unicode.IsControl(character) {
		return
	}
	if columns := widthOf(character); columns == 0 {
		t.addMark(character)
	} else {
		t.last = character
		t.put(cell{character: character, style: t.screen.pen}, columns)
	}
}

func (t *Terminal) addMark(mark rune) {
	cells, x := t.screen.lines[t.screen.y].cells, t.screen.x-1
	if x < 0 || x >= len(cells) {
		return
	}
	if cells[x].character == rightHalf {
		x--
	}
	if free := slices.Index(cells[x].marks[:], 0); free >= 0 {
		cells[x].marks[free] = mark
	}
}

func (t *Terminal) put(written cell, columns int) {
	s := t.screen
	if s.x+columns > t.cols {
		if t.modes.isChanged(modeWrap) {
			s.x = t.cols - columns
		} else {
			s.lines[s.y].wrapped, s.x = true, 0
			t.lineFeed()
		}
	}
	if t.modes.insert {
		t.insertBlanks(columns)
	}
	l := &s.lines[s.y]
	if s.x == len(l.cells) && columns == 1 {
		l.cells = append(l.cells, written)
	} else {
		l.fill(s.x, s.x+columns, cell{character: rightHalf})
		l.cells[s.x] = written
	}
	s.x += columns
}

func (l *line) extend(length int) {
	for len(l.cells) < length {
		l.cells = append(l.cells, cell{})
	}
}

// cut blanks a wide character that lies on both sides of the left edge of a column.
func (l *line) cut(x int) {
	if x < len(l.cells) && l.cells[x].character == rightHalf {
		l.cells[x-1], l.cells[x] = cell{}, cell{}
	}
}

func (l *line) fill(from, to int, with cell) {
	l.extend(to)
	l.cut(from)
	l.cut(to)
	for x := from; x < to; x++ {
		l.cells[x] = with
	}
}

func (l *line) truncate(length int) {
	l.cut(length)
	l.cells = l.cells[:min(length, len(l.cells))]
}

// used returns the cells up to the last that is not blank.
func (l *line) used() []cell {
	cells := l.cells
	for len(cells) > 0 && cells[len(cells)-1] == (cell{}) {
		cells = cells[:len(cells)-1]
	}
	return cells
}

func (t *Terminal) erase(y, from, to int) {
	l, blank := &t.screen.lines[y], t.screen.pen.blank()
	if to = min(to, t.cols); from >= to {
		return
	}
	if to == t.cols {
		l.wrapped = false
	}
	if blank == (cell{}) && to >= len(l.cells) {
		l.truncate(from)
	} else {
		l.fill(from, to, blank)
	}
}

func (t *Terminal) eraseLine(part int) {
	switch s := t.screen; part {
	case 0:
		t.erase(s.y, s.x, t.cols)
	case 1:
		t.erase(s.y, 0, s.x+1)
	case 2:
		t.erase(s.y, 0, t.cols)
	}
}

func (t *Terminal) eraseScreen(part int) {
	from, to := 0, t.rows
	switch part {
	case 0:
		from = t.screen.y + 1
	case 1:
		to = t.screen.y
	case 2:
	default:
		t.history = nil
		return
	}
	t.eraseLine(part)
	t.eraseLines(from, to)
}

func (t *Terminal) eraseLines(from, to int) {
	for y := from; y < to; y++ {
		t.erase(y, 0, t.cols)
	}
}

func (t *Terminal) insertBlanks(count int) {
	l, x := &t.screen.lines[t.screen.y], t.column()
	count = min(count, t.cols-x)
	l.extend(x)
	l.cut(x)
	l.cells = slices.Insert(l.cells, x, slices.Repeat([]cell{t.screen.pen.blank()}, count)...)
	l.truncate(t.cols)
}

func (t *Terminal) deleteCharacters(count int) {
	l, x := &t.screen.lines[t.screen.y], t.column()
	count = min(count, t.cols-x)
	l.fill(x, x+count, cell{})
	l.cells = slices.Delete(l.cells, x, x+count)
	t.erase(t.screen.y, t.cols-count, t.cols)
}

func (t *Terminal) lineFeed() {
	if s := t.screen; s.y == t.bottom {
		t.scrollOff(1)
	} else {
		s.y = min(s.y+1, t.rows-1)
	}
}

// scrollOff scrolls the region up. What leaves the top of the main screen becomes history.
func (t *Terminal) scrollOff(count int) {
	if t.screen == &t.main && t.top == 0 {
		for y := range min(count, t.bottom+1) {
			t.remember(&t.main.lines[y])
		}
	}
	t.scrollUp(t.top, count)
}

func (t *Terminal) remember(l *line) {
	t.history = t.appendLine(t.history, l, t.historyIsMidLine())
	if t.scrolled++; !l.wrapped {
		t.history = append(t.history, "\r\n"...)
	}
	if len(t.history) > 2*keptHistory {
		_, rest, _ := bytes.Cut(t.history[len(t.history)-keptHistory:], []byte("\n"))
		t.history = append(t.history[:0], rest...)
	}
}

func (t *Terminal) historyIsMidLine() bool {
	return len(t.history) > 0 && t.history[len(t.history)-1] != '\n'
}

// region returns the lines from a row to the end of the scrolling region, or none if the row is outside it.
func (t *Terminal) region(from int) []line {
	if from < t.top || from > t.bottom {
		return nil
	}
	return t.screen.lines[from : t.bottom+1]
}

func (t *Terminal) scrollUp(from, count int) {
	lines := t.region(from)
	for range min(count, len(lines)) {
		first := lines[0]
		lines[copy(lines, lines[1:])] = first
		t.erase(t.bottom, 0, t.cols)
	}
}

func (t *Terminal) scrollDown(from, count int) {
	lines := t.region(from)
	for range min(count, len(lines)) {
		last := lines[len(lines)-1]
		copy(lines[1:], lines)
		lines[0] = last
		t.erase(from, 0, t.cols)
	}
}

// lastUsed is the lowest row with text or the cursor.
func (s *screen) lastUsed() int {
	y := len(s.lines) - 1
	for y > s.y && len(s.lines[y].used()) == 0 {
		y--
	}
	return y
}
