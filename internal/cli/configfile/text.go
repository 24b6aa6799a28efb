package configfile

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// decodeText returns what an editor or a shell saved as UTF-8, with no byte order mark and with
// plain line ends.
func decodeText(content []byte) (string, error) {
	text := string(content)
	if order := utf16Order(content); order != nil {
		units := make([]uint16, len(content)/2)
		for index := range units {
			units[index] = order.Uint16(content[2*index:])
		}
		text = string(utf16.Decode(units))
	}
	// Files that were joined have a mark at the start of each. Text from a web page has no-break spaces.
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\uFEFF", "", "\u00A0", " ").Replace(text)
	for offset, character := range text {
		if _, size := utf8.DecodeRuneInString(text[offset:]); character == utf8.RuneError && size == 1 {
			return "", faultf(lineAt(text, offset), "this line is not UTF-8; save the file as UTF-8")
		}
		if unicode.IsControl(character) && character != '\n' && character != '\t' {
			return "", faultf(lineAt(text, offset), "this line has the control character %U; save the file as plain UTF-8 text", character)
		}
	}
	return text, nil
}

// utf16Order goes by the byte order mark, or else by the zero half of a first ASCII character.
func utf16Order(content []byte) binary.ByteOrder {
	switch {
	case len(content) < 2 || len(content)%2 != 0:
		return nil
	case bytes.HasPrefix(content, []byte{0xFF, 0xFE}) || content[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(content, []byte{0xFE, 0xFF}) || content[0] == 0:
		return binary.BigEndian
	}
	return nil
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }
