package git

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Gitlink is the mode of a submodule's entry in a tree or an index.
const Gitlink = "160000"

// Records splits output whose records each end in a NUL.
func Records(output string) []string {
	return strings.FieldsFunc(output, func(r rune) bool { return r == 0 })
}

// Lookup returns the id of the object that each revision names, or "" where there is none.
func (r Runner) Lookup(ctx context.Context, revisions ...string) ([]string, error) {
	ids, _, err := r.describe(ctx, revisions)
	return ids, err
}

// Kinds returns the type of the object that each revision names, or "" where there is none.
func (r Runner) Kinds(ctx context.Context, revisions ...string) ([]string, error) {
	_, kinds, err := r.describe(ctx, revisions)
	return kinds, err
}

func (r Runner) describe(ctx context.Context, revisions []string) (ids, kinds []string, err error) {
	output, err := r.Feed(ctx, strings.Join(revisions, "\n")+"\n", "cat-file", "--batch-check=%(objectname) %(objecttype)")
	if err != nil {
		return nil, nil, err
	}
	answers := strings.Split(output, "\n")
	if len(answers) != len(revisions) {
		return nil, nil, fmt.Errorf("git gave %d answers for %d revisions", len(answers), len(revisions))
	}
	ids, kinds = make([]string, len(answers)), make([]string, len(answers))
	for i, line := range answers {
		if id, kind, _ := strings.Cut(line, " "); IsID(id) && (kind == "commit" || kind == "tree" || kind == "blob" || kind == "tag") {
			ids[i], kinds[i] = id, kind
		}
	}
	return ids, kinds, nil
}

// ReadObjects calls visit with the position and the content of each object in turn.
func (r Runner) ReadObjects(ctx context.Context, ids []string, visit func(i int, content io.Reader) error) error {
	if len(ids) == 0 {
		return nil
	}
	input := strings.NewReader(strings.Join(ids, "\n") + "\n")
	return r.stream(ctx, input, []string{"cat-file", "--buffer", "--batch=%(objectsize)"}, func(output io.Reader) error {
		objects := bufio.NewReader(output)
		for i, id := range ids {
			header, _ := objects.ReadString('\n')
			size, err := strconv.ParseInt(strings.TrimSpace(header), 10, 64)
			if err != nil {
				return fmt.Errorf("object %s is missing", id)
			}
			content := &io.LimitedReader{R: objects, N: size}
			if err := visit(i, content); err != nil {
				return err
			}
			if _, err := io.CopyN(io.Discard, objects, content.N+1); err != nil {
				return fmt.Errorf("reading object %s: %w", id, err)
			}
		}
		return nil
	})
}

// Entry is a line of a tree or of an index.
type Entry struct{ Mode, ID, Path string }

// Tree lists a commit's files and submodules, or only those at the given paths.
func (r Runner) Tree(ctx context.Context, commit string, paths ...string) ([]Entry, error) {
	args := append([]string{"ls-tree", "-r", "-z", "--full-tree", commit, "--"}, paths...)
	output, err := r.WithEnv("GIT_LITERAL_PATHSPECS=1").Output(ctx, args...)
	var entries []Entry
	for _, record := range Records(output) {
		details, path, _ := strings.Cut(record, "\t")
		if fields := strings.Fields(details); len(fields) == 3 {
			entries = append(entries, Entry{Mode: fields[0], ID: fields[2], Path: path})
		}
	}
	return entries, err
}

// ParseStage parses a record of `git ls-files --stage -z`.
func ParseStage(record string) Entry {
	details, path, _ := strings.Cut(record, "\t")
	mode, details, _ := strings.Cut(details, " ")
	id, _, _ := strings.Cut(details, " ")
	return Entry{Mode: mode, ID: id, Path: path}
}

// Submodule is a section of .gitmodules. All of it is untrusted text.
type Submodule struct{ Name, URL, Update string }

// Submodules reads .gitmodules from origin, which is --blob=ID or --file=PATH. The result is
// keyed by path.
func (r Runner) Submodules(ctx context.Context, origin string) (map[string]Submodule, error) {
	output, err := r.Output(ctx, "config", "-z", "--no-includes", origin, "--list")
	values := map[string]string{}
	var names []string
	for _, record := range Records(output) {
		key, value, _ := strings.Cut(record, "\n")
		if key, ok := strings.CutPrefix(key, "submodule."); ok {
			values[key] = value
			if name, ok := strings.CutSuffix(key, ".path"); ok {
				names = append(names, name)
			}
		}
	}
	submodules := map[string]Submodule{}
	for _, name := range names {
		submodules[values[name+".path"]] = Submodule{Name: name, URL: values[name+".url"], Update: values[name+".update"]}
	}
	return submodules, err
}
