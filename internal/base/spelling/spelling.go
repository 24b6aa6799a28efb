// Package spelling finds the name that a mistyped word was meant to be.
package spelling

import "strings"

// Nearest is the name that word is likeliest a slip for, if any.
func Nearest(word string, known []string) (near string) {
	const longest, mostEdits = 64, 2
	if len(word) < 3 || len(word) > longest {
		return ""
	}
	fewest := mostEdits + 2
	for _, name := range known {
		edits := distance(word, name)
		if strings.HasPrefix(name, word) || strings.HasSuffix(name, word) {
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
