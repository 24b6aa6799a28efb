package oolong

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadTREC(t *testing.T) {
	want := []Question{{"Where is Zürich ?", Location}, {"Who ?", Human}}
	for _, content := range []string{
		"LOC:city Where is Z\xfcrich ?\nHUM:ind Who ?\n", "\uFEFFLOC:city\tWhere is Zürich ?\r\n\r\nhum:ind  Who ? ", "LOC:city Where is Zürich ?\rHUM:ind Who ?",
	} {
		questions, err := ReadTREC([]byte(content))
		assert.NoError(t, err)
		assert.Equal(t, want, questions)
	}
	for content, cause := range map[string]string{"": "no questions", "LOC:city a\nPLACE:x b": "2: ", "LOC:city": "1: ", "text,label": "not a label"} {
		_, err := ReadTREC([]byte(content))
		assert.ErrorContains(t, err, cause)
	}
}

func TestTasksOnKnownUsers(t *testing.T) {
	day := func(year int, month time.Month, day int) []time.Time {
		return []time.Time{time.Date(year, month, day, 0, 0, 0, 0, time.UTC)}
	}
	late := day(2024, 1, 1)
	set := &Set{users: map[int]*history{
		10001: {Human: day(2023, 1, 7)}, 10002: {Human: day(2023, 1, 6), Location: late}, 10003: {Location: late},
		10004: {Entity: late, Abbreviation: late}, 10005: {Entity: append(late, late...), Abbreviation: late}, 10006: {Entity: late},
	}}
	dated, lopsided := set.Answer(tasks[3]), set.Answer(tasks[10])
	assert.Equal(t, 1, dated.Count())
	assert.Equal(t, 1.0, dated.F1("(10003, 10001)\n[10001,10003]"))
	assert.Equal(t, 3, lopsided.Count())
	assert.Equal(t, 1.0, lopsided.F1(`[["10004", "10005"], ["10004", "10006"], ["10005", "10006"]]`))
	assert.Equal(t, 0.4, lopsided.F1("(10004, 10005) (10004, 10004)"))
	assert.Zero(t, lopsided.F1("I cannot tell."))
	assert.InDelta(t, 2*3.0/(15+3), lopsided.F1OfEveryPair(), 1e-9)
	assert.Equal(t, 1.0, set.Answer(tasks[11]).F1("none"))
	assert.Contains(t, tasks[3].Query(), "each of the two users has at least one question labelled human or location, and asked every question labelled human, if there is any, strictly after January 6, 2023.")
}

func TestGeneratedSet(t *testing.T) {
	var questions []Question
	for number := range 600 {
		questions = append(questions, Question{fmt.Sprint("Q", number, " ?"), Label(number) % labelCount})
	}
	set, err := Generate(questions, 500, 3)
	require.NoError(t, err)
	again, _ := Generate(questions, 500, 3)
	assert.Equal(t, set.Text, again.Text)
	assert.Regexp(t, `^(Date: \w{3} \d\d, 202[2-5] \|\| User: \d{5} \|\| Instance: Q\d+ \?\n)+$`, set.Text)
	assert.Equal(t, 500, strings.Count(set.Text, "\n"))
	assert.InDelta(t, 50+100, len(set.users), 25)
	for index, task := range tasks {
		right := set.Answer(task)
		var listed strings.Builder
		for a := range set.users {
			for b := range set.users {
				if a < b && right.Has(a, b) {
					fmt.Fprintf(&listed, "(%d, %d)\n", a, b)
				}
			}
		}
		assert.Equal(t, index+1, task.Number)
		assert.Positive(t, right.Count(), task.Number)
		assert.Equal(t, 1.0, right.F1(listed.String()), task.Number)
	}
}
