package gittest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/stretchr/testify/require"
)

// Write takes a name and a content for each file, and makes the folders that they need.
func (r *Repo) Write(namesAndContents ...string) {
	r.t.Helper()
	for file := range slices.Chunk(namesAndContents, 2) {
		require.NoError(r.t, os.MkdirAll(filepath.Dir(r.Path(file[0])), 0o755))
		require.NoError(r.t, os.WriteFile(r.Path(file[0]), []byte(file[1]), 0o644))
	}
}

// WriteScript writes an executable shell script.
func (r *Repo) WriteScript(name, body string) {
	r.t.Helper()
	// A child that another test forked meanwhile would hold the file open, and make it too busy to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	r.Write(name, "#!/bin/sh\n"+body+"\n")
	require.NoError(r.t, os.Chmod(r.Path(name), 0o755))
}

// Symlink makes name a link to target.
func (r *Repo) Symlink(name, target string) {
	r.t.Helper()
	require.NoError(r.t, os.Symlink(target, r.Path(name)))
}

// Remove removes files and folders.
func (r *Repo) Remove(names ...string) {
	r.t.Helper()
	for _, name := range names {
		require.NoError(r.t, os.RemoveAll(r.Path(name)))
	}
}

// Read returns a file's content.
func (r *Repo) Read(name string) string {
	r.t.Helper()
	content, err := os.ReadFile(r.Path(name))
	require.NoError(r.t, err)
	return string(content)
}

// Fingerprint describes every file, also in .git, so that a test can show that none changed.
func (r *Repo) Fingerprint() map[string]string {
	r.t.Helper()
	files := map[string]string{}
	require.NoError(r.t, filepath.WalkDir(r.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		var content []byte
		if entry.Type().IsRegular() {
			content, err = os.ReadFile(path)
		}
		files[path[len(r.Dir):]] = fmt.Sprintf("%v %x", entry.Type(), sha256.Sum256(content))
		return err
	}))
	return files
}
