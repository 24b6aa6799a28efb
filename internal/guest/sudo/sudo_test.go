package sudo

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheUsualCommandLinesAreUnderstood(t *testing.T) {
	for line, want := range map[string]options{
		"apt-get install -y x":               {command: []string{"apt-get", "install", "-y", "x"}},
		"-u postgres psql -l":                {user: "postgres", command: []string{"psql", "-l"}},
		"-iupostgres":                        {user: "postgres", login: true, command: []string{}},
		"--user=a --group b -- -odd":         {user: "a", group: "b", command: []string{"-odd"}},
		"-nE A=1 B=x/y ./a=b C=2":            {keepsHome: true, settings: []string{"A=1", "B=x/y"}, command: []string{"./a=b", "C=2"}},
		"--preserve-env=PATH -H -p Say: -Ss": {shell: true, command: []string{}},
		"-v":                                 {idle: true, command: []string{}},
	} {
		got, text, err := parse(strings.Fields(line))
		require.NoError(t, err, line)
		assert.Empty(t, text, line)
		assert.Equal(t, want, got, line)
	}
	for _, line := range []string{"", "-u root", "--edit file", "-Z true"} {
		_, _, err := parse(strings.Fields(line))
		assert.ErrorContains(t, err, "usage: sudo", line)
	}
}
