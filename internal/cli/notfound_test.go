package cli

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMissingProgram(t *testing.T) {
	for output, wanted := range map[string]string{
		"godel: uv: command not found\r\n":                 "uv",
		"godel: /home/me/uv: no such file or directory\n":  "/home/me/uv",
		"building\nsh: 1: uv: not found\n":                 "uv",
		"bash: line 3: uv: command not found\nmake: ***\n": "uv",
		"zsh:1: command not found: uv\n":                   "uv",
		"/usr/bin/env: ‘node’: No such file or directory":  "node",
		"cat: notes: No such file or directory\n":          "",
		"not found\n": "",
	} {
		assert.Equal(t, wanted, missingProgram(output), output)
	}
}
