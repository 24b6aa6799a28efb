// Package configfile reads the YAML or JSON files that users write, and says at which line one is wrong.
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

// Document knows where the parts of a file were written.
type Document struct {
	name string
	// lines has the line of each path, such as teams[2].weight.
	lines map[string]int
}

// File is a configuration for `godel apply`.
type File struct {
	api.Config
	Document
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
func Read(name string, from io.Reader) (file *File, err error) {
	file = &File{}
	if file.Document, err = Decode(name, from, &file.Config); err != nil {
		return nil, err
	}
	if len(file.lines) == 0 {
		return nil, fmt.Errorf("%s:1: the file is empty; it should have organisations, teams, prices or models", name)
	}
	if err := file.Validate(); err != nil {
		return nil, file.Locate(err)
	}
	return file, nil
}

// Decode fills the struct that into points to, by the names in its JSON tags. An error starts with NAME:LINE.
func Decode(name string, from io.Reader, into any) (Document, error) {
	document := Document{name: name, lines: map[string]int{}}
	content, err := io.ReadAll(io.LimitReader(from, int64(maxSize)+1))
	if err != nil {
		return document, err
	}
	if err := document.decode(content, into); err != nil {
		return document, fmt.Errorf("%s:%w", name, err)
	}
	return document, nil
}

func (d Document) decode(content []byte, into any) error {
	if api.Size(len(content)) > maxSize {
		return faultf(1, "the file is larger than %s", maxSize)
	}
	text, err := decodeText(content)
	if err != nil {
		return err
	}
	trees, err := parse(d.name, text)
	if err != nil {
		return err
	}
	values := decoder{lines: d.lines}
	for _, tree := range trees {
		if err := values.value(tree, reflect.ValueOf(into).Elem(), ""); err != nil {
			return err
		}
	}
	return nil
}

// Locate adds the file and line to an error about one of its fields, such as a server's refusal.
func (d Document) Locate(err error) error {
	about, ok := errors.AsType[*api.Error](err)
	if !ok {
		return err
	}
	// A field that was left out is reported where its object begins.
	for path := about.Field; path != ""; path = path[:max(strings.LastIndexAny(path, ".["), 0)] {
		if line, written := d.lines[path]; written {
			return fmt.Errorf("%s:%d: %w", d.name, line, err)
		}
	}
	return err
}
