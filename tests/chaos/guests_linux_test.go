package chaos

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"godel.dev/godel/internal/state/control"
)

// guest is the first process of a sandbox that really runs.
type guest struct {
	pid int
	// node is empty for one that no node knows of.
	node string
	// Ref is zero for one that no sandbox has claimed.
	control.Ref
}

// Each guest is the process 1 of a PID namespace below the test's.
var firstOfNamespace = regexp.MustCompile(`(?ms)^State:\s[^Z].*^NSpid:\s\d+\s1$`)

// guests goes by the kernel's list of processes. The nodes' files only give them their names.
func (c *cluster) guests() (found []guest) {
	named := map[int]guest{}
	states, _ := filepath.Glob(filepath.Join(c.dir, "*", "nodes", "*", "driver", "instances", "*", "instance.jsonl"))
	for _, path := range states {
		var instance struct{ Process struct{ Pid int } }
		var record struct{ Order control.Ref }
		layLines(path, &instance)
		nodeDir := filepath.Join(path, "../../../..")
		records, _ := filepath.Glob(filepath.Join(nodeDir, "sandboxes", "*."+filepath.Base(filepath.Dir(path))))
		for _, path := range records {
			layLines(path, &record)
		}
		named[instance.Process.Pid] = guest{node: filepath.Base(nodeDir), Ref: record.Order}
	}
	statuses, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range statuses {
		if status, _ := os.ReadFile(path); firstOfNamespace.Match(status) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			running := named[pid]
			running.pid = pid
			found = append(found, running)
		}
	}
	return found
}

// layLines decodes each whole line of a file over those before.
func layLines(path string, into any) {
	content, _ := os.ReadFile(path)
	for line := range bytes.Lines(content) {
		_ = json.Unmarshal(line, into)
	}
}
