package vt

import (
	"fmt"
	"slices"
)

const (
	modeOrigin        = 6
	modeWrap          = 7
	modeCursorVisible = 25
)

var (
	// A terminal reports the mouse in one of these ways at a time.
	mouseModes = []int{9, 1000, 1002, 1003}
	// otherModes are: cursor keys, reverse video, the keypad, focus, the mouse's encodings and its wheel,
	// bracketed paste, synchronised output, grapheme clusters, and reports of the theme and the size.
	otherModes = []int{modeOrigin, modeWrap, modeCursorVisible, 1, 5, 66, 1004, 1005, 1006, 1007, 1015, 1016, 2004, 2026, 2027, 2031, 2048}
)

// modes are a terminal's settings. The zero value is what a terminal starts with.
type modes struct {
	// changed has the private modes that differ from their defaults, in the order in which they were set.
	changed        []int
	keypad, insert bool
	// otherKeys is the level of xterm's modifyOtherKeys.
	otherKeys, cursorShape int
	title                  string
}

func isOnByDefault(mode int) bool { return mode == modeWrap || mode == modeCursorVisible }

func (m *modes) isChanged(mode int) bool { return slices.Contains(m.changed, mode) }

func (m *modes) restore(numbers ...int) {
	m.changed = slices.DeleteFunc(m.changed, func(mode int) bool { return slices.Contains(numbers, mode) })
}

func (t *Terminal) setMode(mode int, on bool) {
	switch {
	case mode == 47 || mode == 1047 || mode == 1049:
		t.switchScreen(on, mode == 1049)
		return
	case slices.Contains(mouseModes, mode):
		t.modes.restore(mouseModes...)
	case slices.Contains(otherModes, mode):
		t.modes.restore(mode)
	default:
		return
	}
	if on != isOnByDefault(mode) {
		t.modes.changed = append(t.modes.changed, mode)
	}
	if mode == modeOrigin {
		t.moveFromOrigin(0, 0)
	}
}

func (t *Terminal) switchScreen(toAlternate, keepsCursor bool) {
	switch {
	case toAlternate && t.screen == &t.main:
		t.screen, t.alternate.cursor, t.alternate.lines = &t.alternate, t.main.cursor, make([]line, t.rows)
	case !toAlternate && t.screen == &t.alternate:
		if t.screen = &t.main; !keepsCursor {
			t.main.cursor = t.alternate.cursor
		}
		t.moveTo(t.main.y, t.main.x)
	}
}

func (t *Terminal) softReset() {
	t.modes.restore(1, 66, modeOrigin, modeWrap, modeCursorVisible)
	t.modes.keypad, t.modes.insert, t.top, t.bottom = false, false, 0, t.rows-1
	t.screen.cursor, t.screen.saved = cursor{x: t.screen.x, y: t.screen.y}, cursor{}
}

// changeKeyboard replaces, sets or clears flags of the kitty keyboard protocol.
func (s *screen) changeKeyboard(flags, how int) {
	if len(s.keyboards) == 0 {
		s.keyboards = []int{0}
	}
	switch current := &s.keyboards[len(s.keyboards)-1]; how {
	case 2:
		*current |= flags
	case 3:
		*current &^= flags
	default:
		*current = flags
	}
}

// appendTo sets the modes that differ from the defaults, or with undo puts those back.
func (m *modes) appendTo(out []byte, undo bool) []byte {
	either := func(differs bool, set, unset string) {
		if differs && undo {
			out = append(out, unset...)
		} else if differs {
			out = append(out, set...)
		}
	}
	for _, mode := range m.changed {
		set, unset := fmt.Sprintf("\x1b[?%dh", mode), fmt.Sprintf("\x1b[?%dl", mode)
		if isOnByDefault(mode) {
			set, unset = unset, set
		}
		// That one moves the cursor, and so goes with the scrolling region.
		either(mode != modeOrigin, set, unset)
	}
	either(m.keypad, "\x1b=", "\x1b>")
	either(m.insert, "\x1b[4h", "\x1b[4l")
	either(m.otherKeys != 0, fmt.Sprintf("\x1b[>4;%dm", m.otherKeys), "\x1b[>4m")
	either(m.cursorShape != 0, fmt.Sprintf("\x1b[%d q", m.cursorShape), "\x1b[0 q")
	either(m.title != "", "\x1b]2;"+m.title+"\a", "")
	return out
}
