package worktree

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostsystem"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// scaffolds are the layers that the driver makes itself, and that are in no snapshot. Each is made when it
// is first needed, and is named after what it is made of.
type scaffolds struct {
	mutex  sync.Mutex
	making map[string]*sync.Mutex
	// latest has the folder that was last asked for, of each kind.
	latest map[string]string
}

func (w *worktree) scaffoldsDir() string { return filepath.Join(w.Dir, "scaffolds") }

// imageScaffoldDir is what lay below an image in the first release.
func (w *worktree) imageScaffoldDir() string { return filepath.Join(w.Dir, "scaffold") }

// scaffold returns a layer, which fill makes in a folder that is not there yet.
func (w *worktree) scaffold(kind, recipe string, fill func(dir string) (map[string]driver.Ownership, error)) (string, error) {
	// Nothing here is synced, so a layer lasts only as long as the host runs.
	sum := sha256.Sum256(fmt.Append(nil, recipe, w.files.HostID, w.files.Others, bootID()))
	dir, s := filepath.Join(w.scaffoldsDir(), fmt.Sprintf("%s-%x", kind, sum[:6])), &w.scaffolds
	s.mutex.Lock()
	if s.making[kind] == nil {
		s.making[kind] = new(sync.Mutex)
	}
	turn, known := s.making[kind], s.latest[kind] == dir
	s.mutex.Unlock()
	if known {
		return dir, nil
	}
	turn.Lock()
	defer turn.Unlock()
	if !exists(dir) {
		partial := filepath.Join(w.scaffoldsDir(), kind+"-partial"+rand.Text())
		owners, err := fill(partial)
		if err == nil {
			err = w.files.SetOwners(context.Background(), partial, owners)
		}
		if err == nil {
			err = os.Rename(partial, dir)
		}
		if err != nil {
			return "", errors.Join(fmt.Errorf("making the layer %s: %w", kind, err), w.files.RemoveAll(partial))
		}
	}
	s.mutex.Lock()
	previous := s.latest[kind]
	s.latest[kind] = dir
	s.mutex.Unlock()
	// The previous one may be on its way into an instance.
	w.pruneScaffolds(kind, dir, previous)
	return dir, nil
}

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return string(id)
})

func (w *worktree) pruneScaffolds(kind string, kept ...string) {
	entries, _ := os.ReadDir(w.scaffoldsDir())
	for _, entry := range entries {
		dir := filepath.Join(w.scaffoldsDir(), entry.Name())
		if matches, _ := filepath.Match(kind+"-*", entry.Name()); !matches || slices.Contains(kept, dir) {
			continue
		}
		if !slices.ContainsFunc(w.survivors(), func(user *instance) bool { return user.standsOn(dir) }) {
			_ = w.files.RemoveAll(dir)
		}
	}
}

// dropScaffolds leaves an ordinary user, once no instance is left, with no layer that they could not remove themselves.
func (w *worktree) dropScaffolds() {
	if names, err := w.List(context.Background()); err == nil && len(names) == 0 && w.files.HostID == 0 {
		_ = w.files.RemoveAll(w.scaffoldsDir())
	}
}

func (i *instance) standsOn(layer string) bool {
	return slices.ContainsFunc(slices.Concat(i.Mounts, i.System), func(mount jail.Mount) bool {
		return mount.Overlay != nil && slices.Contains(mount.Overlay.Lower, layer)
	})
}

// bottomScaffold is the lowest layer of a root. It has the mount points, which would otherwise be made among
// each sandbox's own files.
func (w *worktree) bottomScaffold(image bool) (string, error) {
	if !image {
		return w.scaffold("template", w.templateRecipe, func(dir string) (map[string]driver.Ownership, error) {
			return hostsystem.Root(w.Guest).Write(dir, "/")
		})
	}
	return w.scaffold("image", "", func(dir string) (map[string]driver.Ownership, error) {
		return makeFolders(dir, "proc", "dev", "sys", "run", "run/godel", driver.StoreMount[1:], fsmonitor.Mount[1:])
	})
}

// topsScaffold has the folders that are a sandbox's own, and hides what an image has there.
func (w *worktree) topsScaffold(account jail.Account) (string, error) {
	root := account.Root()
	return w.scaffold(fmt.Sprint("tops", root.User, root.Group), "", func(dir string) (map[string]driver.Ownership, error) {
		owners, err := makeFolders(dir, api.Workspace[1:], "home", driver.HomePath[1:], driver.TempPath[1:])
		owners[driver.TempPath[1:]] = driver.Ownership{Owner: root}
		for _, path := range ownPaths {
			err = errors.Join(err, w.makeOpaque(dir+path))
		}
		return owners, errors.Join(err, os.Chmod(dir+driver.TempPath, fs.ModeSticky|0o777))
	})
}

// makeFolders makes dir, and in it folders for the sandbox's user.
func makeFolders(dir string, names ...string) (map[string]driver.Ownership, error) {
	owners := map[string]driver.Ownership{}
	var errs []error
	for _, name := range append([]string{"."}, names...) {
		path := filepath.Join(dir, name)
		owners[name], errs = driver.Ownership{}, append(errs, os.Mkdir(path, 0o755), os.Chmod(path, 0o755))
	}
	return owners, errors.Join(errs...)
}

// makeOpaque has a layer's folder hide those below it.
func (w *worktree) makeOpaque(dir string) error {
	mark := "trusted.overlay.opaque"
	if w.files.HostID == 0 {
		mark = "user.overlay.opaque"
	}
	return os.NewSyscallError("setxattr", unix.Setxattr(dir, mark, []byte("y"), 0))
}
