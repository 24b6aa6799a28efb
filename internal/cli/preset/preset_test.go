package preset

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/egress"
)

func TestBuiltInPresets(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	require.Equal(t, []string{"claude", "codex", "gemini", "opencode"}, Names())
	for _, name := range Names() {
		file, err := Load(name)
		require.NoError(t, err)
		assert.Equal(t, []string{name}, file.Command)
		assert.NotEmpty(t, file.Install)
		assert.NotEmpty(t, file.Keys)
		for path, content := range file.HomeFiles {
			assert.True(t, filepath.Ext(path) != ".json" || json.Valid([]byte(content)), path)
		}
	}
	claude, _ := Load("claude")
	placeholder := egress.Placeholder("ANTHROPIC_API_KEY")
	assert.Contains(t, claude.HomeFiles[".claude.json"], `"`+placeholder[len(placeholder)-20:]+`"`)
}

func write(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
}

func TestUsersPresetReplacesABuiltInOne(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	original, _ := Load("codex")
	path := filepath.Join(Dir(), "claude.yml")
	write(t, path, "\uFEFF"+strings.ReplaceAll(original.Text, "\n", "\r\n"))
	own, err := Load("claude")
	require.NoError(t, err)
	assert.Equal(t, path, own.Path)
	assert.Equal(t, original.Preset, own.Preset)
}

func TestPresetsNeverComeFromTheCurrentFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("XDG_CONFIG_HOME", ".config")
	t.Setenv("HOME", "")
	for _, path := range []string{".config/godel/presets/claude.yaml", "claude.yaml", "local.yaml"} {
		write(t, path, "tool: planted")
	}
	file, err := Load("claude")
	require.NoError(t, err)
	assert.Equal(t, "claude", file.Tool)
	for _, name := range []string{"local", "./local", "local.yaml"} {
		_, err = Load(name)
		assert.ErrorContains(t, err, "there is no preset")
	}
}

func TestMistakesAreNamedWithTheirLine(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	for content, wanted := range map[string]string{
		"":                                 "mine.yaml:1: a preset needs a tool",
		"tool: a\nkeys:\n  - secret: KEY":  "mine.yaml:3: keys[0].hosts: name the hosts",
		"tool: a\nallow: [npm, 'a b']":     "mine.yaml:2: allow",
		"tool: a\nhome_files: {../x: '1'}": "mine.yaml:2: home_files",
		"tool: a\nkeys:\n  - {secret: KEY, hosts: [internet]}": "mine.yaml:3: keys[0].hosts",
	} {
		write(t, filepath.Join(Dir(), "mine.yaml"), content)
		_, err := Load("mine")
		assert.ErrorContains(t, err, wanted)
	}
}
