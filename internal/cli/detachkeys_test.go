package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDetachKeys(t *testing.T) {
	t.Setenv("GODEL_DETACH_KEYS", "")
	for _, test := range []struct {
		name, setting string
		reads         []string
		passed        string
		detach        bool
	}{
		{"plain", "", []string{"ls\x1c", "dnot sent"}, "ls", true},
		{"with Ctrl still down", "", []string{"\x1c\x04"}, "", true},
		{"another key follows", "", []string{"\x1c", "\x0e", "d"}, "\x1c\x0ed", false},
		{"pressed twice", "", []string{"\x1c\x1cd"}, "\x1cd", false},
		{"kitty", "", []string{"\x1b[92;5u", "d"}, "", true},
		{"kitty with every event and Num Lock", "", []string{"\x1b[92;133u\x1b[92;133:3u\x1b[57442;129:3u", "\x1b[100;129;100u"}, "\x1b[92;133:3u\x1b[57442;129:3u", true},
		{"kitty on a Cyrillic layout", "", []string{"\x1b[92;5u\x1b[1074::100u"}, "", true},
		{"modifyOtherKeys", "", []string{"\x1b[27;5;92~d"}, "", true},
		{"with Alt", "", []string{"\x1b[92;7ud"}, "\x1b[92;7ud", false},
		{"the mouse moves between", "", []string{"\x1c\x1b[<35;1;1Md"}, "\x1b[<35;1;1M", true},
		{"pasted", "", []string{"\x1b[200~\x1cd", "\x1b[201~"}, "\x1b[200~\x1cd\x1b[201~", false},
		{"escapes that are cut", "", []string{"\x1b", "\x1b[", "\x1b[1;", "\x1b[é"}, "\x1b\x1b[\x1b[1;\x1b[é", false},
		{"chosen", "Ctrl-P, ctrl-q", []string{"\x1cd\x10\x1b[113;5u"}, "\x1cd", true},
		{"none", "none", []string{"\x1cd"}, "\x1cd", false},
	} {
		keys, err := (&detachKeys{test.setting}).parse()
		require.NoError(t, err)
		matcher, passed, detach := keyMatcher{keys: keys}, "", false
		for _, read := range test.reads {
			var more []byte
			more, detach = matcher.filter([]byte(read))
			passed += string(more)
		}
		assert.Equal(t, test.passed, passed, test.name)
		assert.Equal(t, test.detach, detach, test.name)
	}
	for _, wrong := range []string{"ctrl-", "ctrl-1", "alt-d", "a,,b", "ctrl-["} {
		_, err := (&detachKeys{wrong}).parse()
		assert.ErrorContains(t, err, "is not a key", wrong)
	}
}
