// Package oolong makes and scores tasks in the style of OOLONG-Pairs, from Zhang, Kraska and Khattab's
// "Recursive Language Models". Each asks for the pairs of users whose questions have certain labels,
// which the context does not show.
package oolong

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// Label is the kind of answer that a question wants.
type Label int

// The coarse labels of Li and Roth's "Learning Question Classifiers".
const (
	Description Label = iota
	Entity
	Human
	Numeric
	Location
	Abbreviation
	labelCount
)

var labelCodes = map[string]Label{"DESC": Description, "ENTY": Entity, "HUM": Human, "NUM": Numeric, "LOC": Location, "ABBR": Abbreviation}

func (l Label) String() string {
	return [...]string{"description", "entity", "human", "numeric", "location", "abbreviation"}[l]
}

// Question is one line of a TREC file.
type Question struct {
	Text  string
	Label Label
}

// ReadTREC reads lines like "LOC:city Where is the Louvre ?". Its errors begin with the line's number.
func ReadTREC(content []byte) (questions []Question, err error) {
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(decode(content)), "\n")
	for index, line := range lines {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		coarse, _, found := strings.Cut(words[0], ":")
		label, known := labelCodes[strings.ToUpper(coarse)]
		if !found || !known || len(words) == 1 {
			return nil, fmt.Errorf("%d: %.40q is not a label and a question, as in \"LOC:city Where is the Louvre ?\"", index+1, line)
		}
		questions = append(questions, Question{strings.Join(words[1:], " "), label})
	}
	if len(questions) == 0 {
		return nil, fmt.Errorf("%d: the file has no questions", len(lines))
	}
	return questions, nil
}

// decode takes Latin-1, in which the published files are, and what an editor may have saved them as.
func decode(content []byte) string {
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if rest, marked := bytes.CutPrefix(content, []byte(mark)); marked {
			units := make([]uint16, len(rest)/2)
			_, _ = binary.Decode(rest, order, units)
			return string(utf16.Decode(units))
		}
	}
	if content = bytes.TrimPrefix(content, []byte("\uFEFF")); utf8.Valid(content) {
		return string(content)
	}
	characters := make([]rune, len(content))
	for index, character := range content {
		characters[index] = rune(character)
	}
	return string(characters)
}
