package vt

import (
	"bytes"
	"cmp"
	"fmt"
	"unicode/utf8"
)

// Redraw returns output that brings a terminal of the same size, in its default modes, to this one's
// state. What that terminal showed goes to its scrollback. The output has no queries.
func (t *Terminal) Redraw() []byte {
	out := append(bytes.Repeat([]byte("\r\n"), t.rows), "\x1b[H\x1b[J"...)
	out = t.appendScreen(append(out, t.history...), &t.main, t.historyIsMidLine())
	if t.screen == &t.alternate {
		out = append(t.appendCursor(out, &t.main.cursor, 0), "\x1b[?1049h\x1b[0m\x1b[H\x1b[J"...)
		out = t.appendScreen(t.main.appendCharsets(out, true), &t.alternate, false)
	}
	s := t.screen
	if s.saved != (cursor{}) {
		out = s.saved.appendCharsets(append(t.appendCursor(out, &s.saved, 0), "\x1b7"...), true)
	}
	if t.hasRegion() {
		out = fmt.Appendf(out, "\x1b[%d;%dr", t.top+1, t.bottom+1)
	}
	if t.modes.isChanged(modeOrigin) {
		out = append(out, "\x1b[?6h"...)
	}
	if s.x < t.cols {
		out = t.appendCursor(out, &s.cursor, t.origin())
	} else {
		// Only writing the last column leaves the cursor about to wrap.
		out = append(appendMove(out, s.y-t.origin(), 0), "\x1b[0m"...)
		out = s.appendCharsets(s.pen.appendTo(appendCells(out, s.lines[s.y].cells, t.cols)), false)
	}
	if out = t.modes.appendTo(out, false); t.parser.state != inText {
		out = append(out, t.parser.pending...)
	}
	return out
}

// Undo returns output that puts the terminal back in its default modes, on the main screen, with the
// cursor below the text. It is empty if the program has left it so.
func (t *Terminal) Undo() (out []byte) {
	if t.parser.state != inText {
		const cancel = 0x18
		out = append(out, cancel)
	}
	// The alternate screen's stack outlasts a switch, but can only be reached from that screen.
	if t.screen == &t.alternate {
		out = append(t.alternate.appendPop(out), "\x1b[?1049l"...)
	}
	out = t.modes.appendTo(t.main.appendPop(out), true)
	if t.modes.isChanged(modeOrigin) {
		out = append(appendMove(append(out, "\x1b[?6l"...), t.main.y, t.main.x), '\r')
	}
	if t.hasRegion() {
		out = append(out, "\x1b7\x1b[r\x1b8"...)
	}
	if t.screen.pen != (style{}) || t.main.pen != (style{}) {
		out = append(out, "\x1b[0m"...)
	}
	out = t.main.appendCharsets(t.screen.appendCharsets(out, true), true)
	last := t.main.lastUsed()
	if last > t.main.y {
		out = fmt.Appendf(out, "\x1b[%dB", last-t.main.y)
	}
	if t.main.x > 0 || t.parser.state == inCharacter || len(t.main.lines[last].used()) > 0 {
		out = append(out, "\r\n"...)
	}
	return out
}

func (t *Terminal) hasRegion() bool { return t.top > 0 || t.bottom < t.rows-1 }

func (s *screen) appendPop(out []byte) []byte {
	if len(s.keyboards) == 0 {
		return out
	}
	return fmt.Appendf(out, "\x1b[<%du", len(s.keyboards))
}

func (t *Terminal) appendScreen(out []byte, s *screen, continues bool) []byte {
	for y := range s.lines {
		out = t.appendLine(out, &s.lines[y], continues)
		if continues = s.lines[y].wrapped; !continues && y < t.rows-1 {
			out = append(out, "\r\n"...)
		}
	}
	for _, flags := range s.keyboards {
		out = fmt.Appendf(out, "\x1b[>%du", flags)
	}
	return out
}

// appendLine lets the terminal itself wrap a wrapped line, so that its text can be selected or
// wrapped anew as one. That takes a full line before, and at least one character in the line that continues it.
func (t *Terminal) appendLine(out []byte, l *line, continues bool) []byte {
	switch cells := l.used(); {
	case l.wrapped:
		return appendCells(out, cells, t.cols)
	case continues && len(cells) < t.cols:
		// If wrapping has scrolled, the new line has the background of its first character.
		return append(appendCells(out, cells, 1), "\x1b[K"...)
	default:
		return appendCells(out, cells, 0)
	}
}

// appendCells begins and ends in the default style, and fills up with spaces to a least width.
func appendCells(out []byte, cells []cell, least int) []byte {
	var current style
	for index := range cells {
		next := &cells[index]
		if next.character == rightHalf {
			continue
		}
		if next.style != current {
			out, current = next.style.appendTo(out), next.style
		}
		out = utf8.AppendRune(out, cmp.Or(next.character, ' '))
		for _, mark := range next.marks {
			if mark != 0 {
				out = utf8.AppendRune(out, mark)
			}
		}
	}
	if current != (style{}) {
		out = append(out, "\x1b[0m"...)
	}
	for range least - len(cells) {
		out = append(out, ' ')
	}
	return out
}

func appendMove(out []byte, y, x int) []byte {
	return fmt.Appendf(out, "\x1b[%d;%dH", max(y, 0)+1, x+1)
}

func (t *Terminal) appendCursor(out []byte, c *cursor, origin int) []byte {
	return c.appendCharsets(c.pen.appendTo(appendMove(out, c.y-origin, min(c.x, t.cols-1))), false)
}

// appendCharsets selects the cursor's character sets, or with undo goes back from them.
func (c *cursor) appendCharsets(out []byte, undo bool) []byte {
	sequences := []string{"\x1b(0", "\x1b)0", "\x0e"}
	if undo {
		sequences = []string{"\x1b(B", "\x1b)B", "\x0f"}
	}
	for index, differs := range []bool{c.lineDrawing[0], c.lineDrawing[1], c.shifted} {
		if differs {
			out = append(out, sequences[index]...)
		}
	}
	return out
}
