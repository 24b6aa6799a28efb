package buildstep

import (
	"strconv"
	"strings"
)

var (
	whoBits        = map[rune]uint32{'u': 0o4700, 'g': 0o2070, 'o': 0o1007, 'a': 0o7777}
	permissionBits = map[rune]uint32{'r': 0o444, 'w': 0o222, 'x': 0o111, 's': 0o6000, 't': 0o1000}
)

// ChangeMode applies a change as chmod takes it, such as 755 or u+x,go=rX. It reports whether that is one.
func ChangeMode(change string, mode uint32, isFolder bool) (_ uint32, valid bool) {
	if octal, err := strconv.ParseUint(change, 8, 12); err == nil {
		return uint32(octal), true
	}
	for clause := range strings.SplitSeq(change, ",") {
		actions := strings.TrimLeft(clause, "ugoa")
		var who uint32
		for _, letter := range strings.TrimSuffix(clause, actions) {
			who |= whoBits[letter]
		}
		if who == 0 {
			who = whoBits['a']
		}
		if mode, valid = applyActions(actions, who, mode, isFolder); !valid {
			return 0, false
		}
	}
	return mode, true
}

func applyActions(actions string, who, mode uint32, isFolder bool) (_ uint32, valid bool) {
	var operator rune
	before := mode
	for _, letter := range actions {
		bits, known := permissionBits[letter]
		switch {
		case strings.ContainsRune("+-=", letter):
			if operator, before = letter, mode; letter == '=' {
				mode &^= who
			}
		case letter == 'X' && (isFolder || before&0o111 != 0):
			bits = 0o111
		case strings.ContainsRune("ugo", letter):
			bits = before >> (3 * strings.IndexRune("ogu", letter)) & 7 * 0o111
		case !known && letter != 'X':
			return 0, false
		}
		switch operator {
		case 0:
			return 0, false
		case '-':
			mode &^= bits & who
		default:
			mode |= bits & who
		}
	}
	return mode, operator != 0
}
