package worktree

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/hostsystem"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// systemPath names one of the folders that an overlay on a system folder is made of.
func (i *instance) systemPath(path, part string) string {
	return filepath.Join(i.path(systemDir), strings.ReplaceAll(path[1:], "/", "-"), part)
}

// OpenSystem lays an overlay over each of the default template's system folders.
func (w *worktree) OpenSystem(_ context.Context, name string) error {
	found, err := w.find(name)
	if err != nil {
		return err
	}
	found.turn.Lock()
	defer found.turn.Unlock()
	switch found = w.remembered(name); {
	case found == nil || !found.hasWorkspace() || !found.Process.Alive():
		return api.Errorf(api.CodeNotRunning, "the sandbox has ended")
	case !found.confined() || found.Shape.Image || found.System != nil:
		return nil
	}
	opened := *found
	// An earlier try may have been cut short, before anything could be written.
	if err := errors.Join(w.files.RemoveAll(opened.path(systemDir)), os.Mkdir(opened.path(systemDir), 0o700)); err != nil {
		return err
	}
	system := sync.OnceValue(hostsystem.System)
	for _, path := range hostenv.OpenedPaths(opened.Layers) {
		mount, err := w.planSystem(&opened, path, system)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		opened.System = append(opened.System, mount...)
	}
	if err := w.jailer.Attach(opened.Process.Pid, slices.Concat(opened.System, w.coveredMounts(&opened))); err != nil {
		return err
	}
	return w.store(opened)
}

// planSystem returns the overlay for one folder, unless it has to stay read-only.
func (w *worktree) planSystem(of *instance, path string, system func() hostsystem.Files) ([]jail.Mount, error) {
	overlay := &jail.Overlay{
		Upper: of.systemPath(path, upperDir), Work: of.systemPath(path, overlayDir), OnHost: true,
		Owners: map[string]driver.Owner{".": hostenv.Account(of.Shape).Root()},
	}
	if source, err := filepath.EvalSymlinks(path); err == nil && (hostenv.IsSystemPath(path) || slices.Contains(of.Shown, path)) && !hosttool.WithinAny(source, w.Hidden()) {
		overlay.Host = source
	}
	if w.files.HostID == 0 && overlay.Host != "" && len(mountsBelow(overlay.Host)) > 0 {
		// Linux lets only root see what lies under a mount.
		if len(of.Layers[path]) > 0 {
			return nil, api.Errorf(api.CodeUnsupported, "the host has mounts in it, so without root it cannot be changed")
		}
		return nil, nil
	}
	shared, err := w.systemScaffold(path, overlay.Host, system)
	if err != nil {
		return nil, err
	}
	own := of.systemPath(path, "own")
	if err := errors.Join(os.Mkdir(filepath.Dir(own), 0o700), w.makeOwnedDir(overlay.Upper), w.makeOwnedDir(overlay.Work)); err != nil {
		return nil, err
	}
	overlay.Lower = slices.Concat(of.Layers[path], []string{own, shared})
	return []jail.Mount{{Target: path, Overlay: overlay}}, w.writeOwnLayer(of, own, path, overlay.Host, shared)
}

// systemScaffold is what all sandboxes have at a path, over the host's folder if that is shown.
func (w *worktree) systemScaffold(path, host string, system func() hostsystem.Files) (string, error) {
	kind := "system" + strings.ReplaceAll(path, "/", "_") + fmt.Sprint("_", host != "")
	// The template's recipe changes with Godel itself.
	return w.scaffold(kind, hostsystem.Stamp(path)+fmt.Sprint(w.showsOwners, w.templateRecipe), func(dir string) (map[string]driver.Ownership, error) {
		files, closed := hostsystem.Files{}, hostsystem.Files{}
		if host != "" {
			var mirror hostsystem.Files
			if closed, mirror = hostsystem.Survey(host, path); !w.showsOwners {
				// The host's folders are nobody's, and root could add nothing to them.
				files = mirror
			}
		}
		maps.Copy(files, system())
		return w.writeCovering(files, closed, dir, path)
	})
}

// writeCovering is Files.Write, with further folders that hide the host's.
func (w *worktree) writeCovering(files, covers hostsystem.Files, dir, top string) (map[string]driver.Ownership, error) {
	for name, cover := range covers {
		files.Add(name, cover)
	}
	owners, err := files.Write(dir, top)
	for name := range covers {
		if err == nil && name != top {
			err = w.makeOpaque(dir + strings.TrimPrefix(name, top))
		}
	}
	return owners, err
}

// writeOwnLayer hides the folders that are private to this instance, and gives its account its other name.
func (w *worktree) writeOwnLayer(of *instance, dir, path, host, shared string) error {
	files, covers := hostsystem.Files{}, hostsystem.Files{}
	for _, private := range w.Covered() {
		if below, inside := strings.CutPrefix(private, host+"/"); host != "" && inside && !slices.Contains(of.Shown, private) {
			covers[path+"/"+below] = hostsystem.File{Mode: syscall.S_IFDIR | 0o755}
		}
	}
	for _, mount := range of.Added {
		if mount.Account && path == "/etc" {
			for name, entry := range jail.AliasEntries(mount.Target) {
				others, _ := os.ReadFile(filepath.Join(shared, filepath.Base(name)))
				files[name] = hostsystem.File{Mode: syscall.S_IFREG | 0o644, Content: entry + string(others)}
			}
		}
	}
	owners, err := w.writeCovering(files, covers, dir, path)
	if err != nil || len(owners) == 1 {
		return err
	}
	return w.files.SetOwners(context.Background(), dir, owners)
}

// coveredMounts are those that the overlays have come to lie on, and that so have to be made again.
func (w *worktree) coveredMounts(of *instance) (mounts []jail.Mount) {
	private := slices.DeleteFunc(w.Covered(), func(dir string) bool { return slices.Contains(of.Shown, dir) })
	shown := slices.Clone(of.Shown)
	for _, system := range of.System {
		if host := system.Overlay.Host; host != "" {
			shown = slices.DeleteFunc(shown, func(dir string) bool { return hosttool.Within(dir, system.Target) })
			for _, point := range mountsBelow(host) {
				if !hosttool.WithinAny(point, private) {
					shown = append(shown, system.Target+strings.TrimPrefix(point, host))
				}
			}
		}
	}
	return sortedByTarget(slices.DeleteFunc(append(w.PrivateMounts(shown, w.emptyDir()), of.Added...), func(mount jail.Mount) bool {
		return !slices.ContainsFunc(of.System, func(system jail.Mount) bool { return hosttool.Within(mount.Target, system.Target) })
	}))
}

// mountsBelow lists the host's mount points inside a folder.
func mountsBelow(dir string) (points []string) {
	table, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 1 && strings.HasPrefix(fields[1], dir+"/") {
			points = append(points, strings.ReplaceAll(fields[1], `\040`, " "))
		}
	}
	return points
}
