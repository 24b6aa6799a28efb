package overlaystream

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func run(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func copyOver(t *testing.T, from Part, since *Listing, to string) (size int) {
	t.Helper()
	var stream bytes.Buffer
	require.NoError(t, from.Write(&stream, since))
	size = stream.Len()
	require.NoError(t, Apply(&stream, to))
	return size
}

func describe(t *testing.T, root string) map[string]string {
	entries := map[string]string{}
	require.NoError(t, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		if err == nil {
			content, _ := os.Readlink(name)
			if info.Mode().IsRegular() {
				read, _ := os.ReadFile(name)
				content = string(read)
			}
			entries[name[len(root):]] = info.Mode().String() + info.ModTime().String() + content
		}
		return err
	}))
	return entries
}

func TestChangesTurnACopyIntoTheOriginal(t *testing.T) {
	original, copied := Part{Dir: t.TempDir()}, t.TempDir()
	run(t, original.Dir, `mkdir -p same/deep gone/deep swapped changed/deep; head -c 99999 /dev/zero > same/deep/large
		for f in gone/deep/a swapped/a changed/deep/a changed/deep/b file; do echo old > $f; done; ln -s file link; mkfifo fifo`)
	copyOver(t, original, nil, copied)
	require.Equal(t, describe(t, original.Dir), describe(t, copied))

	mark := filepath.Join(t.TempDir(), "mark")
	require.NoError(t, original.List().Save(mark))
	since, err := LoadListing(mark)
	require.NoError(t, err)
	run(t, original.Dir, `rm -r gone swapped file changed/deep/b; echo now > swapped; mkdir file; echo newer > changed/deep/a; ln swapped hard; chmod 700 changed`)
	assert.Less(t, copyOver(t, original, since, copied), 1000, "what has not changed does not travel")
	assert.Equal(t, describe(t, original.Dir), describe(t, copied))
	run(t, copied, "test hard -ef swapped")
}

func TestPartLeavesOutWhatIsNotItsOwn(t *testing.T) {
	part, copied := Part{Dir: t.TempDir(), Only: []string{"etc"}, Except: []string{"etc/hosts"}}, t.TempDir()
	run(t, part.Dir, "mkdir etc usr; touch etc/hosts etc/passwd usr/file")
	copyOver(t, part, nil, copied)
	run(t, copied, `test "$(find . | sort | xargs)" = ". ./etc ./etc/passwd"`)
}

func TestApplyRefusesAStreamThatBreaksOff(t *testing.T) {
	dir := t.TempDir()
	run(t, dir, "echo content > file")
	var stream bytes.Buffer
	require.NoError(t, Part{Dir: dir}.Write(&stream, nil))
	for size := range stream.Len() {
		assert.Error(t, Apply(bytes.NewReader(stream.Bytes()[:size]), t.TempDir()), size)
	}
}
