package configfile

import "strings"

// fieldName accepts a key as the flags spell it, and in American.
func fieldName(key string) string {
	return strings.Replace(strings.ReplaceAll(key, "-", "_"), "organization", "organisation", 1)
}

func unknownKey(entry entry, known []string) error {
	if near := nearest(strings.ToLower(entry.name), known); near != "" {
		return faultf(entry.key.Line, "unknown key %.64q; did you mean %q?", entry.key.Value, near)
	}
	return faultf(entry.key.Line, "unknown key %.64q; the keys here are %s", entry.key.Value, strings.Join(known, ", "))
}

// nearest is the name that key is likeliest a slip for, if any.
func nearest(key string, known []string) (near string) {
	const longest, mostEdits = 64, 2
	if len(key) < 3 || len(key) > longest {
		return ""
	}
	fewest := mostEdits + 2
	for _, name := range known {
		edits := distance(key, name)
		if strings.HasPrefix(name, key) || strings.HasSuffix(name, key) {
			edits = min(edits, mostEdits+1)
		} else if edits > mostEdits {
			continue
		}
		if edits < fewest {
			near, fewest = name, edits
		}
	}
	return near
}

// distance is Levenshtein's.
func distance(from, to string) int {
	row := make([]int, len(to)+1)
	for column := range row {
		row[column] = column
	}
	for index := range len(from) {
		diagonal := row[0]
		row[0]++
		for column := range len(to) {
			if from[index] != to[column] {
				diagonal++
			}
			diagonal, row[column+1] = row[column+1], min(diagonal, row[column]+1, row[column+1]+1)
		}
	}
	return row[len(to)]
}
