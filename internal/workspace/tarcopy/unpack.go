package tarcopy

import (
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"godel.dev/godel/pkg/api"
)

// Unpack copies an archive to destination like cp -a. A missing destination becomes the copy, and
// its parents are made. An existing directory receives the top entry, or for "." the contents,
// and keeps its own mode. An existing file is replaced by a file.
//
// After an error an existing directory may hold some of the entries, but never part of a file.
// Any other destination is as it was.
func Unpack(from io.Reader, destination string) error { return unpack(from, destination, "") }

// UnpackAs is Unpack, but refuses an archive that has anything but top at its top, so that its
// author cannot choose which name in destination is overwritten.
func UnpackAs(from io.Reader, destination, top string) error {
	if top == "" {
		return api.Errorf(api.CodeInvalid, "the name of the archive's top entry is empty")
	}
	return unpack(from, destination, top)
}

func unpack(from io.Reader, destination, top string) error {
	if destination == "" {
		return api.Errorf(api.CodeInvalid, "the destination is empty")
	}
	info, err := os.Stat(destination)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return unpackBeside(from, destination, top)
	case err != nil:
		return err
	case info.IsDir():
		return unpackInside(from, destination, top)
	case info.Mode().IsRegular():
		return unpackBeside(from, destination, top)
	}
	return api.Errorf(api.CodeInvalid, "%q is neither a file nor a directory", destination)
}

func unpackInside(from io.Reader, directory, top string) error {
	e, err := newExtractor(directory, top)
	if err != nil {
		return err
	}
	defer e.close()
	err = e.extract(from)
	delete(e.attributes, contents)
	return errors.Join(err, e.finishDirectories(e.root, ""))
}

// unpackBeside builds the copy in a staging directory and renames it to destination. Only the
// end of an archive shows whether it has one top entry, which becomes destination, or several.
func unpackBeside(from io.Reader, destination, top string) error {
	wantsDirectory := strings.HasSuffix(destination, "/") || strings.HasSuffix(destination, "/.")
	destination = filepath.Clean(destination)
	if err := os.MkdirAll(filepath.Dir(destination), 0o777); err != nil {
		return err
	}
	staging := filepath.Join(filepath.Dir(destination), temporaryName())
	if err := os.Mkdir(staging, 0o777); err != nil {
		return about(destination, err)
	}
	defer os.RemoveAll(staging)
	e, err := newExtractor(staging, top)
	if err != nil {
		return err
	}
	defer e.close()
	if err := e.extract(from); err != nil {
		return err
	}

	copied := e.onlyTop
	if !e.directories[copied] && wantsDirectory {
		copied = contents
	}
	if !e.directories[copied] {
		return os.Rename(filepath.Join(staging, copied), destination)
	}
	if _, err := os.Lstat(destination); err == nil {
		return api.Errorf(api.CodeInvalid, "%q is not a directory, and the archive holds one", destination)
	}
	// Modes come after the rename, because a read-only directory cannot change its parent.
	directory, err := e.root.OpenRoot(copied)
	if err != nil {
		return err
	}
	defer directory.Close()
	if err := os.Rename(filepath.Join(staging, copied), destination); err != nil {
		return err
	}
	if copied == contents {
		copied = ""
	}
	return e.finishDirectories(directory, copied)
}

func temporaryName() string { return ".godel-" + strconv.FormatUint(rand.Uint64(), 36) }
