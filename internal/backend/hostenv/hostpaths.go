package hostenv

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// Host is a driver's host, as far as sandboxes may see it.
type Host struct{ driver.Settings }

// Hidden are Godel's own folders and the user's home, with links resolved.
func (h Host) Hidden() []string {
	home, _ := os.UserHomeDir()
	return hosttool.ResolveAll(append([]string{home}, h.state()...))
}

func (h Host) state() []string { return append([]string{h.Dir}, h.Private...) }

// Extras is what a request's mounts and tools add to the template.
type Extras struct {
	Mounts []jail.Mount
	Tools  hosttool.Needs
}

// reservedTargets belong to the sandbox. A mount in the workspace would be saved as the agent's work.
var reservedTargets = []string{api.Workspace, "/proc", "/dev", "/run/godel"}

// Extras checks a request's mounts and tools, and finds what they need beside the private folders that are shown.
func (h Host) Extras(workspace driver.Workspace, image bool, shown []string) (Extras, error) {
	var extras Extras
	if workspace.User != "" {
		extras.Mounts = append(extras.Mounts, jail.Mount{Target: "/home/" + workspace.User, Account: true})
	}
	if len(workspace.Mounts)+len(workspace.Tools) == 0 {
		return extras, nil
	}
	for _, mount := range workspace.Mounts {
		host, inside := api.SplitMount(mount)
		if err := h.addMount(&extras, "mount", host, filepath.Clean(inside)); err != nil {
			return extras, err
		}
	}
	if err := h.addTools(&extras, workspace.Tools, image, shown); err != nil {
		return extras, err
	}
	return extras, nil
}

func (h Host) addMount(extras *Extras, field, host, inside string) error {
	source, err := hosttool.ResolveOutside(field, host, h.state())
	if err != nil {
		return err
	}
	for _, reserved := range reservedTargets {
		if hosttool.Within(inside, reserved) || hosttool.Within(reserved, inside) {
			return api.Invalidf(field, "%s clashes with the sandbox's own %s; name another place, as in %s:/mnt/data", inside, reserved, host)
		}
	}
	extras.Mounts = append(extras.Mounts, jail.Mount{Target: inside, Source: source, AsOwner: true})
	return nil
}

func (h Host) addTools(extras *Extras, tools []string, image bool, shown []string) error {
	hidden := h.Hidden()
	inTemplate := func(path string) bool {
		return (shows(shown, path) && !hosttool.WithinAny(path, hidden)) || hosttool.Within(path, "/etc/alternatives")
	}
	// A client that can see more of the user's PATH than the driver has listed the interpreters too.
	listedElsewhere := func(program string) bool {
		return slices.ContainsFunc(tools, func(listed string) bool { return listed != program && filepath.Base(listed) == filepath.Base(program) })
	}
	var relocated, optional []string
	for _, tool := range tools {
		programs, err := hosttool.Locate(tool)
		if err != nil && (len(programs) == 0 || !listedElsewhere(hosttool.Interpreter(programs[len(programs)-1]))) {
			return api.Invalidf("tool", "%v", err)
		}
		for index, program := range programs {
			optional = append(optional, filepath.Base(hosttool.Interpreter(program)))
			if index > 0 && listedElsewhere(program) {
				continue
			}
			if image && slices.ContainsFunc(hosttool.ResolveAll([]string{program}), inTemplate) {
				relocated = append(relocated, program)
				continue
			}
			if err := extras.Tools.Add(program, hidden); err != nil {
				return api.Invalidf("tool", "%v", err)
			}
			// An image's /root is closed to its other users.
			if image && hosttool.Within(program, "/root") {
				relocated, optional = append(relocated, program), append(optional, filepath.Base(program))
			}
		}
	}
	for _, path := range extras.Tools.Paths {
		if !inTemplate(path) {
			if err := h.addMount(extras, "tool", path, path); err != nil {
				return err
			}
		}
	}
	for _, link := range slices.Sorted(maps.Keys(extras.Tools.Links)) {
		// An image lacks the host's links too, such as one in /usr/local/bin that leads to /opt.
		if image || !inTemplate(link) {
			extras.Mounts = append(extras.Mounts, jail.Mount{Target: link, Link: extras.Tools.Links[link]})
		}
	}
	// The template's own folders keep their place on PATH, behind the tools'.
	extras.Tools.SearchPath = slices.DeleteFunc(extras.Tools.SearchPath, func(dir string) bool { return slices.Contains(standardPath, dir) })
	return h.relocateTools(extras, relocated, optional)
}
