package project

import (
	"cmp"
	"iter"
	"maps"
	"reflect"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
)

// fields visits the fields of the struct that object points to, by their keys in a file.
func fields(object any) iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		value := reflect.ValueOf(object).Elem()
		for _, field := range reflect.VisibleFields(value.Type()) {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && !yield(key, value.FieldByIndex(field.Index)) {
				return
			}
		}
	}
}

// entryKeys has the lists to which flags add. An entry of the caller's replaces one of the file's with the same key.
var entryKeys = map[string]func(entry string) string{
	"allow": strings.Clone, "tool": strings.Clone, "copy": strings.Clone, "env_file": strings.Clone,
	"secret": func(entry string) string { name, _ := api.SplitSecret(entry); return name },
	"mount":  func(entry string) string { _, inside := api.SplitMount(entry); return inside },
	"volume": func(entry string) string {
		_, inside, _ := strings.Cut(entry, ":")
		return strings.TrimSuffix(inside, ":ro")
	},
}

// Override drops what the caller's flags replace, which then needs no approval. flag returns whether there is
// one for a key, and whether its list is empty.
func (p *Project) Override(flag func(key string) (given, empty bool)) {
	for key, value := range fields(&p.File) {
		if given, empty := flag(key); given && (empty || (entryKeys[key] == nil && value.Kind() != reflect.Map)) {
			value.SetZero()
		}
	}
	if given, _ := flag("template"); given {
		p.Image, p.Dockerfile, p.Devcontainer = "", "", ""
	}
	if given, _ := flag("ref"); given {
		p.Dirty = false
	}
	if given, _ := flag("dirty"); given {
		p.Ref = ""
	}
	p.ownIsolation, _ = flag("isolation")
}

// ForSnapshot drops what a snapshot has by itself: the checkout, the environment and the copied files.
func (p *Project) ForSnapshot() {
	p.Environment, p.Template, p.Ref, p.Dirty, p.Copy = Environment{}, "", "", false, nil
}

// Fill gives a request the file's settings where it has none of its own, and adds to its lists. envFiles has the
// variables in the files that it names.
func (p *Project) Fill(request *api.Spawn, envFiles map[string]string) {
	own := maps.Collect(fields(request))
	for key, value := range fields(&p.Spawn) {
		switch keyOf, into := entryKeys[key], own[key]; {
		case value.IsZero():
		case into.IsZero():
			into.Set(value)
		case keyOf != nil:
			given, _ := reflect.TypeAssert[[]string](into)
			written, _ := reflect.TypeAssert[[]string](value)
			into.Set(reflect.ValueOf(append(slices.DeleteFunc(slices.Clone(written), func(entry string) bool {
				return slices.ContainsFunc(given, func(other string) bool { return keyOf(other) == keyOf(entry) })
			}), given...)))
		}
	}
	request.Env = overMap(envFiles, overMap(p.Env, request.Env))
	request.Label, request.Note = overMap(p.Label, request.Label), overMap(p.Note, request.Note)
	if request.From == "" {
		request.Repo = cmp.Or(request.Repo, ".")
	}
}

// Trim takes back those of the file's settings that are only for a job, or only for a sandbox that is none.
func (p *Project) Trim(request *api.Spawn) {
	isJob := len(request.Command) > 0
	if isJob && p.IdleTimeout != 0 {
		request.IdleTimeout = 0
	}
	if !isJob && p.Timeout != 0 {
		request.Timeout = 0
	}
	if !isJob && p.Workdir != "" {
		request.Workdir = ""
	}
}

// overMap returns a new map, in which the values of top replace those of base.
func overMap(base, top map[string]string) map[string]string {
	if len(base) == 0 {
		return top
	}
	merged := maps.Clone(base)
	maps.Copy(merged, top)
	return merged
}
