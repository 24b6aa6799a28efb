// Package durable writes files that a crash or a power cut leaves either whole or absent.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// File is written under a temporary name. Only its owner can read it.
type File struct {
	*os.File
	path string
}

// Create begins a file that replaces path when it is committed. The folder must exist.
func Create(path string) (*File, error) {
	temporary, err := os.CreateTemp(filepath.Dir(path), ".partial-")
	if err != nil {
		return nil, err
	}
	return &File{temporary, path}, nil
}

// Commit returns when the contents and the name are both on disk.
func (f *File) Commit() error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), f.path); err != nil {
		return err
	}
	folder, err := os.Open(filepath.Dir(f.path))
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}

// Abandon removes the file unless it was committed.
func (f *File) Abandon() {
	_ = f.Close()
	_ = os.Remove(f.Name())
}

// WriteFile replaces path with content.
func WriteFile(path string, content []byte) error {
	file, err := Create(path)
	if err != nil {
		return err
	}
	defer file.Abandon()
	if _, err := file.Write(content); err != nil {
		return err
	}
	return file.Commit()
}
