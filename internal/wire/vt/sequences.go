package vt

import (
	"bytes"
	"fmt"
	"slices"
)

const tabWidth = 8

func (t *Terminal) control(character byte) {
	const shiftOut, shiftIn = 0x0e, 0x0f
	switch s := t.screen; character {
	case '\b':
		t.moveTo(s.y, t.column()-1)
	case '\t':
		t.tab(1)
	case '\n', '\v', '\f':
		t.lineFeed()
	case '\r':
		s.x = 0
	case shiftOut:
		s.shifted = true
	case shiftIn:
		s.shifted = false
	}
}

func (t *Terminal) tab(count int) {
	if s := t.screen; s.x < t.cols {
		t.moveTo(s.y, (s.x/tabWidth+count)*tabWidth)
	}
}

func (t *Terminal) escape(name string) {
	switch s := t.screen; name {
	case "7":
		s.saved = s.cursor
	case "8":
		t.restoreCursor()
	case "D":
		t.lineFeed()
	case "E":
		s.x = 0
		t.lineFeed()
	case "M":
		if s.y == t.top {
			t.scrollDown(t.top, 1)
		} else {
			t.moveTo(s.y-1, s.x)
		}
	case "c":
		t.reset()
	case "=", ">":
		t.modes.keypad = name == "="
	case "(0", "(A", "(B":
		s.lineDrawing[0] = name == "(0"
	case ")0", ")A", ")B":
		s.lineDrawing[1] = name == ")0"
	case "Z":
		t.asked = true
	}
}

// command takes an operating system command or another string, with its introducer.
func (t *Terminal) command(text []byte) {
	for _, prefix := range []string{"]0;", "]2;"} {
		if title, found := bytes.CutPrefix(text[1:], []byte(prefix)); found {
			t.modes.title = string(title)
			return
		}
	}
	// Queries of colours and the clipboard end in a question mark. Strings of the other kinds can all have answers.
	t.asked = t.asked || text[1] != ']' || bytes.HasSuffix(text, []byte("?"))
}

func (t *Terminal) controlSequence(name []byte, p parameters) {
	s, count := t.screen, p.count(0)
	switch string(name) {
	case "m":
		s.pen.apply(p)
	case "A":
		t.moveBy(-count, s.x)
	case "B", "e":
		t.moveBy(count, s.x)
	case "C", "a":
		t.moveTo(s.y, s.x+count)
	case "D":
		t.moveTo(s.y, t.column()-count)
	case "E":
		t.moveBy(count, 0)
	case "F":
		t.moveBy(-count, 0)
	case "G", "`":
		t.moveTo(s.y, count-1)
	case "H", "f":
		t.moveFromOrigin(count-1, p.count(1)-1)
	case "d":
		t.moveFromOrigin(count-1, s.x)
	case "I":
		t.tab(count)
	case "Z":
		t.moveTo(s.y, ((t.column()+tabWidth-1)/tabWidth-count)*tabWidth)
	case "s":
		s.saved = s.cursor
	case "u":
		t.restoreCursor()
	case "J", "?J":
		t.eraseScreen(p.at(0))
	case "K", "?K":
		t.eraseLine(p.at(0))
	case "X":
		t.erase(s.y, s.x, s.x+count)
	case "@":
		t.insertBlanks(count)
	case "P":
		t.deleteCharacters(count)
	case "L":
		t.scrollDown(s.y, count)
	case "M":
		t.scrollUp(s.y, count)
	case "S":
		t.scrollOff(count)
	case "T":
		t.scrollDown(t.top, count)
	case "b":
		for range min(count, t.cols) {
			t.print(t.last)
		}
	case "r":
		t.setRegion(p)
	default:
		t.setting(string(name), p)
	}
}

// setting takes the control sequences that draw nothing.
func (t *Terminal) setting(name string, p parameters) {
	const mostKeyboards = 16
	switch s := t.screen; name {
	case "?h", "?l":
		for _, mode := range p {
			t.setMode(mode.value, name == "?h")
		}
	case "h", "l":
		if slices.Contains(p, parameter{value: 4}) {
			t.modes.insert = name == "h"
		}
	case " q":
		t.modes.cursorShape = p.at(0)
	case ">m":
		if p.at(0) == 4 || p.at(0) == 0 {
			t.modes.otherKeys = p.at(1)
		}
	case ">u":
		s.keyboards = append(s.keyboards[max(0, len(s.keyboards)+1-mostKeyboards):], p.at(0))
	case "<u":
		s.keyboards = s.keyboards[:max(0, len(s.keyboards)-p.count(0))]
	case "=u":
		s.changeKeyboard(p.at(0), p.count(1))
	case "!p":
		t.softReset()
	case "c":
		t.answer("\x1b[?62;22c")
	case "n":
		if t.asked = true; p.at(0) == 5 {
			t.answer("\x1b[0n")
		} else if p.at(0) == 6 {
			t.answer(fmt.Sprintf("\x1b[%d;%dR", s.y-t.origin()+1, t.column()+1))
		}
	case ">c", "=c", "?n", "?u", ">q", "$p", "?$p", "?m", "?S", "x":
		t.asked = true
	case "t":
		t.asked = t.asked || (p.at(0) >= 11 && p.at(0) <= 21)
	}
}

func (t *Terminal) setRegion(p parameters) {
	top, bottom := p.count(0)-1, t.rows-1
	if p.at(1) > 0 {
		bottom = min(bottom, p.at(1)-1)
	}
	if top < bottom {
		t.top, t.bottom = top, bottom
		t.moveFromOrigin(0, 0)
	}
}

func (t *Terminal) restoreCursor() {
	t.screen.cursor = t.screen.saved
	t.moveTo(t.screen.y, t.screen.x)
}

// column is where the cursor shows, which after the last column was written is still in that one.
func (t *Terminal) column() int { return min(t.screen.x, t.cols-1) }

func (t *Terminal) moveTo(y, x int) {
	t.screen.y, t.screen.x = clamp(y, 0, t.rows-1), clamp(x, 0, t.cols-1)
}

// moveBy stops at the edge of the scrolling region, if it meets that from inside.
func (t *Terminal) moveBy(rows, x int) {
	from := t.screen.y
	to := from + rows
	if from >= t.top {
		to = max(to, t.top)
	}
	if from <= t.bottom {
		to = min(to, t.bottom)
	}
	t.moveTo(to, x)
}

func (t *Terminal) origin() int {
	if t.modes.isChanged(modeOrigin) {
		return t.top
	}
	return 0
}

func (t *Terminal) moveFromOrigin(y, x int) {
	if t.modes.isChanged(modeOrigin) {
		y = min(t.top+y, t.bottom)
	}
	t.moveTo(y, x)
}
