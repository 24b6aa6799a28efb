// Package configfile reads the YAML or JSON that `godel apply` takes, and says at which line it is wrong.
package configfile

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"godel.dev/godel/pkg/api"
)

const maxSize = 4 * api.MiB

// File is a configuration that knows where its parts were written.
type File struct {
	api.Config
	name string
	// lines has the line of each path, such as teams[2].weight.
	lines map[string]int
}

// fault is a mistake at a line.
type fault struct {
	line    int
	message string
}

func (f *fault) Error() string { return fmt.Sprintf("%d: %s", f.line, f.message) }

func faultf(line int, format string, args ...any) error {
	return &fault{line, fmt.Sprintf(format, args...)}
}

// Read returns a valid configuration, or an error that starts with NAME:LINE. The lists of several
// documents are joined.
func Read(name string, from io.Reader) (*File, error) {
	content, err := io.ReadAll(io.LimitReader(from, int64(maxSize)+1))
	if err != nil {
		return nil, err
	}
	file := &File{name: name, lines: map[string]int{}}
	if err := file.read(content); err != nil {
		return nil, fmt.Errorf("%s:%w", name, err)
	}
	if err := file.Validate(); err != nil {
		return nil, file.Locate(err)
	}
	return file, nil
}

func (f *File) read(content []byte) error {
	if api.Size(len(content)) > maxSize {
		return faultf(1, "the file is larger than %s", maxSize)
	}
	text, err := decodeText(content)
	if err != nil {
		return err
	}
	documents, err := parse(f.name, text)
	if err != nil {
		return err
	}
	into := decoder{lines: f.lines}
	for _, document := range documents {
		if err := into.value(document, reflect.ValueOf(&f.Config).Elem(), ""); err != nil {
			return err
		}
	}
	if len(f.lines) == 0 {
		return faultf(1, "the file is empty; it should have organisations, teams, prices or models")
	}
	return nil
}

// Locate adds the file and line to an error about one of its fields, such as a server's refusal.
func (f *File) Locate(err error) error {
	about, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	// A field that was left out is reported where its object begins.
	for path := about.Field; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line, written := f.lines[path]; written {
			return fmt.Errorf("%s:%d: %w", f.name, line, err)
		}
	}
	return err
}
