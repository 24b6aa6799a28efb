package snapstore

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

func TestFilesAreFoundAsInTheSandbox(t *testing.T) {
	f, large := newFixture(t), strings.Repeat("large", 300_000)
	own := files{"dir/large": large, "both": "upper"}.dir(t)
	for name, target := range map[string]string{"home": "/home/ada", "up": "dir/../both", "loop": "loop", "out": "../../../etc/passwd"} {
		require.NoError(t, os.Symlink(target, filepath.Join(own, name)))
	}
	f.capture("a", Folder{Path: workspace, Dir: own, Lower: []string{files{"both": "lower", "dir/old": "old"}.dir(t)}}, Folder{Path: "/home/agent", Dir: files{"log": "said"}.dir(t)})
	saved, err := f.store.Files(t.Context(), team, "a")
	require.NoError(t, err)
	saved.Links = map[string]string{"/home/ada": "/home/agent"}

	for name, want := range map[string]string{"dir/large": large, "dir/old": "old", "up": "upper", "home/log": "said", "home/../agent/./log": "said"} {
		var content strings.Builder
		require.NoError(t, saved.ReadFile(t.Context(), workspace+"/"+name, &content), name)
		assert.Equal(t, want, content.String(), name)
	}
	for name, code := range map[string]api.Code{"absent": api.CodeNotFound, "out": api.CodeNotFound, "dir": api.CodeInvalid, "loop": api.CodeInvalid, "both/below": api.CodeInvalid} {
		assert.Equal(t, code, api.AsError(saved.ReadFile(t.Context(), workspace+"/"+name, io.Discard)).Code, name)
	}

	var archive bytes.Buffer
	require.NoError(t, saved.Pack(t.Context(), "/", ".", &archive))
	copied := tempDir(t)
	require.NoError(t, tarcopy.Unpack(&archive, copied))
	assert.Equal(t, large+"old"+"said", read(t, copied, workspace, "dir/large")+read(t, copied, workspace, "dir/old")+read(t, copied, "home/agent/log"))
	target, err := os.Readlink(filepath.Join(copied, workspace, "out"))
	require.NoError(t, err)
	assert.Equal(t, "../../../etc/passwd", target)
}

func TestWrittenCoversTheChangesWithFewPaths(t *testing.T) {
	f, base := newFixture(t), files{"untouched": "1", "src/old": "1"}.dir(t)
	changes := files{"top": "1", "src/new": "1", "inner/.git/HEAD": "1", "inner/file": "1"}
	for index := range 10 {
		changes[fmt.Sprint("many/", index)] = "1"
	}
	written := func(id string, limit int) (paths []string, known bool) {
		found, known, err := f.store.Written(t.Context(), team, id, workspace, limit)
		require.NoError(t, err)
		for _, file := range found {
			paths = append(paths, file.Path)
		}
		return paths, known
	}
	f.capture("a", Folder{Path: workspace, Dir: changes.dir(t), Lower: []string{base}})
	paths, known := written("a", 8)
	assert.True(t, known)
	assert.ElementsMatch(t, []string{"top", "src/new", "inner", "many"}, paths)
	_, known = written("a", 3)
	assert.False(t, known)

	f.capture("baseless", plain(base))
	_, known = written("baseless", 8)
	assert.False(t, known)
}
