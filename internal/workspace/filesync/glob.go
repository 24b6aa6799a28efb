package filesync

import "strings"

// splitPattern cuts at each slash that is not in a set, as the one in [^/] is.
func splitPattern(pattern string) (segments []string) {
	start := 0
	for at := 0; at < len(pattern); at++ {
		switch pattern[at] {
		case '\\':
			if !strings.HasPrefix(pattern[at+1:], "/") {
				at++
			}
		case '[':
			// The rest is empty after a set that is not closed, too.
			rest, _ := matchSet(pattern[at+1:], 0)
			at = len(pattern) - len(rest) - 1
		case '/':
			segments, start = append(segments, pattern[start:at]), at+1
		}
	}
	return append(segments, pattern[start:])
}

// matchSegments matches a path's names against a pattern's, of which "**" stands for any number.
// Like matchName it goes back only to the last wildcard, so no pattern takes exponential time.
func matchSegments(pattern, names []string) bool {
	var retryPattern, retryNames []string
	for {
		switch {
		case len(pattern) > 0 && pattern[0] == "**":
			pattern = pattern[1:]
			retryPattern, retryNames = pattern, names
		case len(names) == 0:
			return len(pattern) == 0
		case len(pattern) > 0 && matchName(pattern[0], names[0]):
			pattern, names = pattern[1:], names[1:]
		case len(retryNames) == 0:
			return false
		default:
			retryNames = retryNames[1:]
			pattern, names = retryPattern, retryNames
		}
	}
}

// matchName matches byte by byte, as git does.
func matchName(pattern, name string) bool {
	var retryPattern, retryName string
	for {
		if strings.HasPrefix(pattern, "*") {
			pattern = pattern[1:]
			retryPattern, retryName = pattern, name
			continue
		}
		if name == "" {
			return pattern == ""
		}
		if rest, matched := matchByte(pattern, name[0]); matched {
			pattern, name = rest, name[1:]
			continue
		}
		if retryName == "" {
			return false
		}
		retryName = retryName[1:]
		pattern, name = retryPattern, retryName
	}
}

func matchByte(pattern string, wanted byte) (rest string, matched bool) {
	switch {
	case pattern == "":
		return "", false
	case pattern[0] == '?':
		return pattern[1:], true
	case pattern[0] == '[':
		return matchSet(pattern[1:], wanted)
	}
	literal, rest, ok := cutLiteral(pattern)
	return rest, ok && literal == wanted
}

func cutLiteral(pattern string) (literal byte, rest string, ok bool) {
	if pattern = strings.TrimPrefix(pattern, `\`); pattern == "" {
		return 0, "", false
	}
	return pattern[0], pattern[1:], true
}

// matchSet takes what follows a "[". A set that is not closed matches nothing.
func matchSet(pattern string, wanted byte) (rest string, matched bool) {
	negated := strings.HasPrefix(pattern, "!") || strings.HasPrefix(pattern, "^")
	if negated {
		pattern = pattern[1:]
	}
	for first := true; first || !strings.HasPrefix(pattern, "]"); first = false {
		if inside, opens := strings.CutPrefix(pattern, "[:"); opens {
			if name, after, _ := strings.Cut(inside, "]"); strings.HasSuffix(name, ":") {
				ranges := classRanges(strings.TrimSuffix(name, ":"))
				if ranges == "" {
					return "", false
				}
				for ; ranges != ""; ranges = ranges[2:] {
					matched = matched || (ranges[0] <= wanted && wanted <= ranges[1])
				}
				pattern = after
				continue
			}
		}
		low, after, ok := cutLiteral(pattern)
		high := low
		if len(after) > 1 && after[0] == '-' && after[1] != ']' {
			high, after, ok = cutLiteral(after[1:])
		}
		if !ok {
			return "", false
		}
		pattern, matched = after, matched || wanted == low || (low <= wanted && wanted <= high)
	}
	return pattern[1:], matched != negated
}

// classRanges has the first and last byte of each range in a POSIX class.
func classRanges(name string) string {
	return map[string]string{
		"alnum": "09AZaz", "alpha": "AZaz", "blank": "\t\t  ", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
		"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
	}[name]
}
