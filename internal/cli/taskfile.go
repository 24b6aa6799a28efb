package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"godel.dev/godel/pkg/api"
)

// taskFile is the tasks of a batch, with the number of each one's line.
type taskFile struct {
	name  string
	tasks []string
	lines []int
}

// readTaskFile reads standard input for the name -.
func readTaskFile(ctx context.Context, name string) (taskFile, error) {
	type result struct {
		content []byte
		err     error
	}
	// A read from a terminal or a pipe cannot be interrupted.
	read := make(chan result, 1)
	go func() {
		var got result
		if name == "-" {
			got.content, got.err = io.ReadAll(os.Stdin)
		} else {
			got.content, got.err = os.ReadFile(name)
		}
		read <- got
	}()
	select {
	case <-ctx.Done():
		return taskFile{}, ctx.Err()
	case got := <-read:
		if got.err != nil {
			return taskFile{}, fmt.Errorf("--each: %w", got.err)
		}
		return parseTaskFile(name, got.content)
	}
}

func parseTaskFile(name string, content []byte) (file taskFile, err error) {
	if file.name = name; name == "-" {
		file.name = "standard input"
	}
	if content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content); err != nil {
		return file, fmt.Errorf("%s: %w; save the file as UTF-8", file.name, err)
	}
	for index, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)), "\n") {
		// Files that were joined have a byte order mark at the start of each.
		if line = strings.TrimLeft(line, "\uFEFF"); strings.TrimSpace(line) != "" {
			file.tasks, file.lines = append(file.tasks, line), append(file.lines, index+1)
		}
	}
	if len(file.tasks) == 0 || len(file.tasks) > api.MaxTasks {
		return file, fmt.Errorf("%s has %d tasks, and a batch takes 1 to %d, one on each line", file.name, len(file.tasks), api.MaxTasks)
	}
	return file, file.check()
}

func (f taskFile) check() error {
	isJSON := slices.Contains([]string{".jsonl", ".ndjson", ".json"}, strings.ToLower(filepath.Ext(f.name))) &&
		slices.ContainsFunc(f.tasks, func(task string) bool { return strings.ContainsAny(strings.TrimSpace(task)[:1], "{[") })
	for index, task := range f.tasks {
		if err := api.ValidateTask(task); err != nil {
			return f.faultAt(index, err)
		}
		if isJSON && !json.Valid([]byte(task)) {
			return f.faultAt(index, fmt.Errorf("this line is not JSON: %w; put each task whole on one line, as `jq -c` does", json.Unmarshal([]byte(task), new(any))))
		}
	}
	return nil
}

func (f taskFile) faultAt(index int, err error) error {
	return fmt.Errorf("%s:%d: %s", f.name, f.lines[index], strings.TrimPrefix(err.Error(), "tasks: "))
}
