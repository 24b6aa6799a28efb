package oolong

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// history has the dates of one user's questions, by label.
type history [labelCount][]time.Time

// condition is something that a user's questions may meet.
type condition struct {
	words string
	holds func(*history) bool
}

var numbers = []string{1: "one question", 2: "two questions"}

func atLeast(count int, label Label) condition {
	return condition{fmt.Sprintf("has at least %s labelled %s", numbers[count], label), func(h *history) bool { return len(h[label]) >= count }}
}

func some(label Label) condition { return atLeast(1, label) }

func exactly(count int, label Label) condition {
	return condition{fmt.Sprintf("has exactly %s labelled %s", numbers[count], label), func(h *history) bool { return len(h[label]) == count }}
}

func either(a, b Label) condition {
	return condition{fmt.Sprintf("has at least one question labelled %s or %s", a, b), func(h *history) bool { return len(h[a])+len(h[b]) > 0 }}
}

// all bounds the dates of a label by a day of 2023.
func all(label Label, word string, month time.Month, day int) condition {
	limit := time.Date(2023, month, day, 0, 0, 0, 0, time.UTC)
	wanted := map[string]int{"before": -1, "after": 1}[word]
	return condition{fmt.Sprintf("asked every question labelled %s, if there is any, strictly %s %s", label, word, limit.Format("January 2, 2006")), func(h *history) bool {
		return !slices.ContainsFunc(h[label], func(date time.Time) bool { return date.Compare(limit) != wanted })
	}}
}

type profile []condition

func (p profile) fits(h *history) bool {
	return !slices.ContainsFunc(p, func(c condition) bool { return !c.holds(h) })
}

func (p profile) String() string {
	var words []string
	for _, c := range p {
		words = append(words, c.words)
	}
	return strings.Join(words, ", and ")
}

// Task asks for the pairs in which one user fits one profile, and the other the other.
type Task struct {
	Number     int
	one, other profile
}

func both(number int, conditions ...condition) Task { return Task{number, conditions, conditions} }

var tasks = []Task{
	both(1, either(Numeric, Location)),
	both(2, either(Entity, Human)),
	both(3, either(Description, Abbreviation)),
	both(4, either(Human, Location), all(Human, "after", time.January, 6)),
	both(5, either(Entity, Numeric), all(Entity, "before", time.March, 15)),
	both(6, either(Location, Abbreviation)),
	both(7, either(Description, Numeric), all(Numeric, "after", time.February, 1)),
	both(8, either(Human, Description)),
	both(9, either(Entity, Location), all(Location, "after", time.April, 10)),
	both(10, either(Numeric, Abbreviation), all(Abbreviation, "before", time.May, 20)),
	{11, profile{some(Entity), some(Abbreviation)}, profile{exactly(1, Entity)}},
	{12, profile{atLeast(2, Numeric)}, profile{some(Location), some(Human)}},
	{13, profile{exactly(1, Description)}, profile{some(Abbreviation), some(Entity)}},
	{14, profile{some(Human), some(Numeric)}, profile{exactly(2, Location)}},
	{15, profile{some(Entity), some(Location), some(Abbreviation)}, profile{exactly(1, Numeric)}},
	{16, profile{some(Description), some(Human)}, profile{atLeast(2, Entity), exactly(1, Abbreviation)}},
	{17, profile{exactly(1, Numeric)}, profile{some(Location), some(Description)}},
	{18, profile{some(Abbreviation), exactly(1, Human)}, profile{some(Entity), some(Numeric)}},
	{19, profile{atLeast(2, Location), some(Entity)}, profile{exactly(1, Description), exactly(1, Abbreviation)}},
	{20, profile{some(Numeric), some(Human)}, profile{some(Location), some(Entity), exactly(1, Abbreviation)}},
}

// Choose returns the tasks with those numbers, or all for none.
func Choose(numbers []int) (chosen []Task, err error) {
	if len(numbers) == 0 {
		return tasks, nil
	}
	for _, number := range numbers {
		if number < 1 || number > len(tasks) {
			return nil, fmt.Errorf("there is no task %d; they go from 1 to %d", number, len(tasks))
		}
		chosen = append(chosen, tasks[number-1])
	}
	return chosen, nil
}

// Query is the task in words.
func (t Task) Query() string {
	wanted := fmt.Sprintf("one user %s; while the other user %s", t.one, t.other)
	if t.one.String() == t.other.String() {
		wanted = "each of the two users " + t.one.String()
	}
	return "Each line of the context has a date, a user's id and a question. Every question has one label, which is not shown and " +
		"follows from the kind of answer that it wants: description (a definition, a reason, a manner), entity (a thing, an animal, a term, " +
		"a product, a work), human (a person, a group), numeric (a number, a date, an amount), location, or abbreviation (one, or what " +
		"one stands for). List every pair of two different users in which " + wanted +
		". Give each pair once, on a line of its own, as (lower id, higher id)."
}
