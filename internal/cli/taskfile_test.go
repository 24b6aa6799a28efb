package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTaskFilesAsPeopleSaveThem(t *testing.T) {
	for _, content := range []string{
		"{}\n[1]\n", "{}\n[1]", "\uFEFF{}\r\n \t\r\n\uFEFF[1]\r\n\r\n", "{}\r[1]\r", "\xff\xfe{\x00}\x00\r\x00\n\x00[\x001\x00]\x00",
	} {
		file, err := parseTaskFile("tasks.jsonl", []byte(content))
		require.NoError(t, err)
		assert.Equal(t, []string{"{}", "[1]"}, file.tasks, "%q", content)
	}
	file, err := parseTaskFile("-", []byte("[bug] a\u00A0b \n"))
	require.NoError(t, err)
	assert.Equal(t, []string{"[bug] a\u00A0b "}, file.tasks)
}

func TestABadTaskIsNamedByItsLine(t *testing.T) {
	for content, fault := range map[string]string{
		"\n\n":                                  "has 0 tasks",
		"{}\n\n{\n":                             ":3: this line is not JSON",
		"\uFEFFa\r\ncaf\xe9\r\n":                ":2: a value is not UTF-8",
		"a\nb\x00\n":                            ":2: a value holds a NUL",
		"a\n" + strings.Repeat("x", 128<<10-11): ":2: a task has 131061 bytes and the limit is 131060",
		strings.Repeat("a\n", 100_001):          "has 100001 tasks",
	} {
		_, err := parseTaskFile("tasks.jsonl", []byte(content))
		assert.ErrorContains(t, err, fault)
	}
}
