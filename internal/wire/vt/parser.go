package vt

import (
	"bytes"
	"unicode/utf8"
)

const (
	esc = 0x1b
	// maxSequence is how much of one escape sequence is kept. An image is far longer.
	maxSequence = 1024
)

type state uint8

const (
	inText state = iota
	inCharacter
	inEscape
	inControlSequence
	inString
)

type parser struct {
	state state
	// pending has the bytes so far of a sequence or a character that is not whole.
	pending []byte
	// parameters are reused from one sequence to the next.
	parameters parameters
}

// Write follows a program's output, which may be cut anywhere. It never fails.
func (t *Terminal) Write(data []byte) (int, error) {
	for _, next := range data {
		if t.parser.state == inText && next >= ' ' && next < 0x7f {
			t.print(t.screen.translate(next))
		} else {
			t.parse(next)
		}
	}
	return len(data), nil
}

func (p *parser) begin(next state, first byte) {
	p.state, p.pending = next, append(p.pending[:0], first)
}

func (p *parser) add(next byte) {
	if len(p.pending) < maxSequence {
		p.pending = append(p.pending, next)
	}
}

func (t *Terminal) parse(next byte) {
	const bell, cancel, substitute = 0x07, 0x18, 0x1a
	p := &t.parser
	if p.state == inCharacter && utf8.RuneStart(next) {
		p.state = inText
		t.print(utf8.RuneError)
	}
	switch {
	case next == cancel || next == substitute:
		p.state = inText
	case next == esc:
		// The backslash that follows at the end of a string is an escape sequence with no effect.
		if p.state == inString {
			t.command(p.pending)
		}
		p.begin(inEscape, next)
	case p.state == inString && next == bell && p.pending[1] == ']':
		p.state = inText
		t.command(p.pending)
	case p.state == inString:
		p.add(next)
	case next < ' ' || next == 0x7f:
		t.control(next)
	case p.state == inText && next < utf8.RuneSelf:
		t.print(t.screen.translate(next))
	case p.state == inText:
		p.begin(inCharacter, next)
	default:
		t.continueSequence(next)
	}
}

func (t *Terminal) continueSequence(next byte) {
	p := &t.parser
	p.add(next)
	switch opens := p.state == inEscape && len(p.pending) == 2; {
	case p.state == inCharacter:
		if utf8.FullRune(p.pending) {
			character, _ := utf8.DecodeRune(p.pending)
			p.state = inText
			t.print(character)
		}
	case opens && next == '[':
		p.state = inControlSequence
	case opens && bytes.IndexByte([]byte("]PX^_"), next) >= 0:
		p.state = inString
	case p.state == inEscape && next >= '0':
		p.state = inText
		t.escape(string(p.pending[1:]))
	case p.state == inControlSequence && next >= '@':
		if p.state = inText; len(p.pending) < maxSequence {
			t.controlSequence(p.split())
		}
	}
}

// parameter is a number in a control sequence. A sub-parameter follows a colon.
type parameter struct {
	value int
	sub   bool
}

type parameters []parameter

// at returns a parameter, or 0 if it was left out.
func (p parameters) at(index int) int {
	if index < len(p) {
		return p[index].value
	}
	return 0
}

// count returns a parameter whose default is 1.
func (p parameters) count(index int) int { return max(p.at(index), 1) }

// split returns a control sequence's name, which is all but its parameters, as in "?h".
func (p *parser) split() ([]byte, parameters) {
	const largest = 65535
	name, list := p.pending[:0], p.parameters[:0]
	list = append(list, parameter{})
	for _, next := range p.pending[2:] {
		switch last := &list[len(list)-1]; {
		case next >= '0' && next <= '9':
			last.value = min(last.value*10+int(next-'0'), largest)
		case next == ';' || next == ':':
			list = append(list, parameter{sub: next == ':'})
		default:
			name = append(name, next)
		}
	}
	p.parameters = list
	return name, list
}
