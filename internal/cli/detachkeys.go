package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
)

// defaultDetachKeys begin with a key that few programs use, and that still reaches them when another follows it.
const defaultDetachKeys = `ctrl-\,d`

// controlBits are what the Ctrl key leaves of a character.
const controlBits = 0x1f

// detachKeys is the setting that names the keys which end an attachment.
type detachKeys struct{ setting string }

func (d *detachKeys) addFlag(command *cobra.Command) {
	command.Flags().StringVar(&d.setting, "detach-keys", "", "the `keys` that leave a terminal running, or none (default $GODEL_DETACH_KEYS, or "+defaultDetachKeys+")")
	command.PreRunE = func(*cobra.Command, []string) error {
		_, err := d.parse()
		return err
	}
}

func (d *detachKeys) names() []string {
	text := cmp.Or(d.setting, os.Getenv("GODEL_DETACH_KEYS"), defaultDetachKeys)
	if text == "none" {
		return nil
	}
	return strings.Split(strings.ReplaceAll(text, " ", ""), ",")
}

// parse returns the bytes that a plain terminal sends for the keys.
func (d *detachKeys) parse() (keys []byte, _ error) {
	for _, name := range d.names() {
		character, withControl := strings.CutPrefix(strings.ToUpper(name), "CTRL-")
		switch {
		case withControl && len(character) == 1 && character[0] >= '@' && character[0] <= '_' && character != "[":
			keys = append(keys, character[0]&controlBits)
		case len(name) == 1 && name[0] > ' ' && name[0] <= '~':
			keys = append(keys, name[0])
		default:
			return nil, fmt.Errorf("%q is not a key: write --detach-keys or GODEL_DETACH_KEYS like ctrl-p,ctrl-q or ctrl-a,d, or as none", name)
		}
	}
	return keys, nil
}

// describe returns the end of a sentence.
func (d *detachKeys) describe() string {
	if names := d.names(); names != nil {
		return "; to detach, press " + strings.Join(names, " and then ")
	}
	return ""
}

// keyMatcher finds the detach keys in what a terminal sends, and holds back those that may be their start.
type keyMatcher struct {
	keys    []byte
	matched int
	held    []byte
	pasting bool
}

// filter returns what to pass on of one read. It counts on a terminal to send each key whole.
func (m *keyMatcher) filter(input []byte) (passed []byte, detach bool) {
	for len(input) > 0 {
		sent := input[:keyLength(input)]
		input = input[len(sent):]
		if marker := string(sent); marker == "\x1b[200~" || marker == "\x1b[201~" {
			m.pasting = marker == "\x1b[200~"
		}
		key, isPress := decodeKey(sent)
		switch {
		case !isPress || len(m.keys) == 0:
			passed = append(passed, sent...)
		case !m.pasting && m.continues(key):
			if m.matched, m.held = m.matched+1, append(m.held, sent...); m.matched == len(m.keys) {
				return passed, true
			}
		default:
			// The first key, pressed twice, is sent once.
			if m.pasting || m.matched != 1 || key != int(m.keys[0]) {
				passed = append(passed, m.held...)
			}
			passed, m.matched, m.held = append(passed, sent...), 0, nil
		}
	}
	return passed, false
}

// continues also takes a later letter with Ctrl still held down.
func (m *keyMatcher) continues(key int) bool {
	wanted := int(m.keys[m.matched])
	return key == wanted || (m.matched > 0 && wanted >= 'a' && wanted <= 'z' && key == wanted&controlBits && key != int(m.keys[0]))
}

// keyLength is that of the control sequence, or else the one byte, that input begins with.
func keyLength(input []byte) int {
	if !bytes.HasPrefix(input, []byte("\x1b[")) {
		return 1
	}
	if final := bytes.IndexFunc(input[2:], func(character rune) bool { return character >= '@' }); final >= 0 {
		return final + 3
	}
	return len(input)
}

// decodeKey returns the byte that a plain terminal sends for a key, or -1 if there is none. It knows
// xterm's modifyOtherKeys and the kitty protocol, which also reports releases and the modifiers themselves.
func decodeKey(sent []byte) (key int, isPress bool) {
	if len(sent) == 1 {
		return int(sent[0]), true
	}
	final, fields := sent[len(sent)-1], strings.Split(string(sent[2:max(len(sent)-1, 2)]), ";")
	number := func(field, part int) (value int) {
		if field < len(fields) {
			value, _ = strconv.Atoi(append(strings.Split(fields[field], ":"), "", "")[part])
		}
		return value
	}
	const release, firstModifier, lastModifier = 3, 57441, 57454
	switch code := number(0, 0); {
	case final == 'I' || final == 'O' || strings.HasPrefix(fields[0], "<") || strings.HasPrefix(fields[0], "?"):
		// These report the focus or the mouse, or answer a query.
		return -1, false
	case number(1, 1) == release || (final == 'u' && code >= firstModifier && code <= lastModifier):
		return -1, false
	case final == 'u' && code > '~':
		// On a layout that is not Latin, the third number is the key in the same place of an American one.
		return plainKey(number(0, 2), number(1, 0)), true
	case final == 'u':
		return plainKey(code, number(1, 0)), true
	case final == '~' && code == 27:
		return plainKey(number(2, 0), number(1, 0)), true
	}
	return -1, true
}

// plainKey takes the modifiers as terminals send them, which is one more than their bits.
func plainKey(code, modifiers int) int {
	const shift, control, locks = 1, 4, 64 | 128
	switch held := max(modifiers-1, 0) &^ locks; {
	case code <= 0 || code > '~':
		return -1
	case held == 0:
		return code
	case held == shift:
		return int(bytes.ToUpper([]byte{byte(code)})[0])
	case held&^shift == control && code >= '@':
		return code & controlBits
	}
	return -1
}
