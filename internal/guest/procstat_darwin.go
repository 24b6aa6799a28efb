package guest

import (
	"os"

	"godel.dev/godel/pkg/api"
)

// systemProcesses has only the commands themselves, since on macOS their descendants carry no tag.
func (g *guest) systemProcesses() (listed []api.SystemProcess) {
	for _, p := range g.processes.list() {
		if p.child != nil && !p.finished() {
			listed = append(listed, api.SystemProcess{PID: p.child.pid, ParentPID: os.Getpid(), Process: p.id, Command: p.shown})
		}
	}
	return listed
}
