package oolong

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// MaxLines keeps the users within the ids of five digits.
const MaxLines = 100_000

// Set is a context, with the labels that it hides.
type Set struct {
	Text  string
	users map[int]*history
}

// Generate draws a context. Four lines in five come from a pool of users a tenth as large as the number
// of lines, and a question is repeated only when all have been used.
func Generate(questions []Question, lines int, seed uint64) (*Set, error) {
	if lines < 2 || lines > MaxLines {
		return nil, fmt.Errorf("a context has 2 to %d lines", MaxLines)
	}
	random := rand.New(rand.NewPCG(seed, 0))
	first, last := time.Date(2022, time.February, 16, 0, 0, 0, 0, time.UTC), time.Date(2025, time.June, 21, 0, 0, 0, 0, time.UTC)
	ids, pool, order := random.Perm(90_000), max(lines/10, 1), random.Perm(len(questions))
	set := &Set{users: map[int]*history{}}
	var text strings.Builder
	for line := range lines {
		user := 10_000 + ids[random.IntN(pool)]
		if random.IntN(5) == 0 {
			user = 10_000 + ids[pool+random.IntN(len(ids)-pool)]
		}
		question, date := questions[order[line%len(order)]], first.AddDate(0, 0, random.IntN(int(last.Sub(first).Hours()/24)+1))
		if set.users[user] == nil {
			set.users[user] = new(history)
		}
		set.users[user][question.Label] = append(set.users[user][question.Label], date)
		fmt.Fprintf(&text, "Date: %s || User: %d || Instance: %s\n", date.Format("Jan 02, 2006"), user, question.Text)
	}
	set.Text = text.String()
	return set, nil
}

// Pairs is the right answer to a task. It is kept as its two sides, since it may have millions.
type Pairs struct {
	one, other map[int]bool
	users      int
}

// Answer works a task out from the labels.
func (s *Set) Answer(task Task) Pairs {
	pairs := Pairs{map[int]bool{}, map[int]bool{}, len(s.users)}
	for user, asked := range s.users {
		if task.one.fits(asked) {
			pairs.one[user] = true
		}
		if task.other.fits(asked) {
			pairs.other[user] = true
		}
	}
	return pairs
}

// Has reports whether two users, in either order, are one of the pairs.
func (p Pairs) Has(a, b int) bool {
	return a != b && ((p.one[a] && p.other[b]) || (p.one[b] && p.other[a]))
}

// Count is the number of pairs.
func (p Pairs) Count() int {
	onBothSides := 0
	for user := range p.one {
		if p.other[user] {
			onBothSides++
		}
	}
	return len(p.one)*len(p.other) - onBothSides*(onBothSides+1)/2
}

var pairPattern = regexp.MustCompile(`\b(\d{5})["']?\s*,\s*["']?(\d{5})\b`)

// F1 scores the pairs of ids that a text names. Naming none is right if there are none.
func (p Pairs) F1(answer string) float64 {
	named, right := map[[2]int]bool{}, 0
	for _, match := range pairPattern.FindAllStringSubmatch(answer, -1) {
		a, _ := strconv.Atoi(match[1])
		b, _ := strconv.Atoi(match[2])
		if pair := [2]int{min(a, b), max(a, b)}; !named[pair] {
			if named[pair] = true; p.Has(a, b) {
				right++
			}
		}
	}
	return p.f1(right, len(named))
}

// F1OfEveryPair is the score of an answer that reads no question, and which a model has to beat.
func (p Pairs) F1OfEveryPair() float64 { return p.f1(p.Count(), p.users*(p.users-1)/2) }

func (p Pairs) f1(right, named int) float64 {
	if named+p.Count() == 0 {
		return 1
	}
	return 2 * float64(right) / float64(named+p.Count())
}
