package project

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"godel.dev/godel/pkg/api"
)

// harmless has the keys whose effects stay inside the sandbox, or within the team's quota. Any other needs
// approval, so that a field which a spawn gains later does too.
var harmless = strings.Fields(`version name command timeout workdir ref env path label note user home_files
	cpu memory disk pids ttl on_expiry idle_timeout no_queue
	restart max_restarts checkpoint_interval probe_exec probe_http probe_tcp probe_delay probe_interval probe_timeout probe_misses
	dockerfile devcontainer context target build_arg setup rebuild_on`)

// Reach lists what the file asks for beyond the sandbox, each as "key: value". A path stands for where its links
// lead now, since a repository can turn one that was approved into a link to any file of the host.
func (p *Project) Reach() (items []string) {
	for key, value := range fields(&p.File) {
		if value.IsZero() || slices.Contains(harmless, key) {
			continue
		}
		entries := []reflect.Value{value}
		if value.Kind() == reflect.Slice {
			entries = entries[:0]
			for _, entry := range value.Seq2() {
				entries = append(entries, entry)
			}
		}
		for _, entry := range entries {
			if text := p.describe(key, entry.Interface()); text != "" {
				items = append(items, key+": "+text)
			}
		}
	}
	return items
}

// describe returns "" for an entry that reaches nowhere.
func (p *Project) describe(key string, entry any) string {
	text := fmt.Sprint(entry)
	switch key {
	case "header":
		encoded, _ := api.Marshal(entry)
		return strings.TrimSpace(string(encoded))
	case "isolation":
		return strings.TrimPrefix(text, string(api.IsolationProcess))
	case "image":
		if local, isLocal := api.ImagePath(text); isLocal {
			return p.Shown(local)
		}
		return ""
	case "mount", "copy", "env_file", "tool":
		return p.Shown(text)
	}
	return text
}

// Shown resolves the links of the host's path before any colon, and writes one in the work tree from its top.
// So an approval holds in each of the repository's work trees.
func (p *Project) Shown(entry string) string {
	written, _, _ := strings.Cut(entry, ":")
	if !filepath.IsAbs(written) {
		return entry
	}
	host, err := filepath.EvalSymlinks(written)
	if err != nil {
		host = written
	}
	if inside, err := filepath.Rel(p.WorkTree, host); err == nil && filepath.IsLocal(inside) {
		host = "./" + inside
	}
	return host + entry[len(written):]
}
