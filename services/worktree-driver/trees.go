package worktree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// ownPaths are the trees that lie in the root's overlay beside "/".
var ownPaths = []string{api.Workspace, driver.HomePath, driver.TempPath}

// placeOf is where one of ownPaths lies in the root.
func (i *instance) placeOf(path string) string {
	if path == driver.HomePath && i.Home != "" {
		return i.Home
	}
	return path
}

// apartDirs name the folders of an instance from the first release, which has a mount for each tree.
var apartDirs = map[string]string{"/": "root", api.Workspace: workspaceDir, driver.HomePath: "home", driver.TempPath: "tmp"}

// planMounts sets a confined instance's Layers and Mounts, and makes the folders that they need.
func (w *worktree) planMounts(ctx context.Context, bound *instance, workspace driver.Workspace) (err error) {
	bound.Layers, bound.Home = map[string][]string{}, workspace.Home(bound.Shape.Image)
	if err := jail.MoveHome(bound.path(upperDir), bound.Home); err != nil {
		return err
	}
	for path, tree := range workspace.Trees {
		if path == driver.StoreMount {
			continue
		}
		if bound.Layers[path], err = tree.Layers(ctx); err != nil {
			return err
		}
	}
	bound.Inherited = len(bound.Layers[api.Workspace]) > 0
	if checkout := workspace.Checkout; checkout != nil {
		layers, err := checkout.Layers(ctx)
		branch := bound.path(branchDir) + api.Workspace
		if err := errors.Join(err, w.makeOwnedDir(bound.path(branchDir)), checkout.BranchLayer(branch, workspace.Branch)); err != nil {
			return err
		}
		bound.Layers[api.Workspace] = append([]string{branch}, layers...)
	}
	root, err := w.rootMount(bound, bound.Layers)
	if err != nil {
		return err
	}
	bound.Mounts = []jail.Mount{root}
	store, err := hostenv.StoreOf(ctx, workspace)
	if store != "" {
		bound.Mounts = append(bound.Mounts, jail.Mount{Target: driver.StoreMount, Source: store, ReplacesTarget: bound.Shape.Image})
	}
	return errors.Join(err, w.inheritTops(bound))
}

// rootMount is one overlay of all the layers, on the instance's folders.
func (w *worktree) rootMount(of *instance, layers map[string][]string) (jail.Mount, error) {
	overlay, image := &jail.Overlay{Upper: of.path(upperDir), Work: of.path(overlayDir)}, of.Shape.Image
	for _, path := range ownPaths {
		for _, layer := range layers[path] {
			top, nested := strings.CutSuffix(layer, of.placeOf(path))
			if !nested {
				return jail.Mount{}, fmt.Errorf("the layer %s does not end in %s", layer, of.placeOf(path))
			}
			overlay.Lower = append(overlay.Lower, top)
		}
	}
	tops, err := w.topsScaffold(hostenv.Account(of.Shape))
	bottom, bottomErr := w.bottomScaffold(image)
	overlay.Lower = slices.Concat(overlay.Lower, []string{tops}, layers["/"], []string{bottom})
	return jail.Mount{Target: "/", Overlay: overlay, ReplacesTarget: image}, errors.Join(err, bottomErr)
}

// inheritTops gives the folders that Create made in the upper one the owner, mode and time that they hide.
func (w *worktree) inheritTops(bound *instance) error {
	overlay, root := bound.Mounts[0].Overlay, hostenv.Account(bound.Shape).Root()
	overlay.Owners = map[string]driver.Owner{".": root, "home": root}
	for _, path := range []string{"/", driver.HomePath} {
		layers := bound.Layers[path]
		if len(layers) == 0 {
			continue
		}
		top, err := os.Stat(layers[0])
		if err != nil {
			return err
		}
		stat, mode := top.Sys().(*syscall.Stat_t), top.Mode()&(fs.ModePerm|fs.ModeSticky|fs.ModeSetgid)
		overlay.Owners[filepath.Join(".", bound.placeOf(path))] = w.files.Others.OwnerOf(stat.Uid, stat.Gid)
		if path == "/" {
			// Some images' tops are closed to everybody.
			mode |= 0o755
		}
		if err := errors.Join(os.Chmod(overlay.Upper+path, mode), os.Chtimes(overlay.Upper+path, time.Time{}, top.ModTime())); err != nil {
			return err
		}
	}
	return nil
}

// storeMounts has the store's mount, if there is one.
func (i *instance) storeMounts() []jail.Mount {
	return slices.DeleteFunc(slices.Clone(i.Mounts), func(mount jail.Mount) bool { return mount.Target != driver.StoreMount })
}

// isApart reports whether a bound, confined instance has the first release's mounts.
func (i *instance) isApart() bool { return !exists(i.path(upperDir)) }

// workspacePath is where all lies that has been written to the workspace.
func (i *instance) workspacePath() string {
	if !i.confined() || i.isApart() {
		return i.path(workspaceDir)
	}
	return i.path(upperDir) + api.Workspace
}

func (w *worktree) Folders(_ context.Context, name string) ([]driver.Folder, error) {
	found, err := w.find(name)
	if err != nil {
		return nil, err
	}
	var folders []driver.Folder
	switch {
	case found.lost:
		return w.foldersOfLost(found), nil
	case !found.hasWorkspace():
		return nil, fmt.Errorf("the instance %s has no workspace", name)
	case !found.confined():
		if folders = append(folders, driver.Folder{Path: api.Workspace, Dir: found.path(workspaceDir)}); found.Store != "" {
			folders = append(folders, driver.Folder{Path: driver.StoreMount, Dir: found.Store})
		}
		return folders, nil
	}
	mounts := found.Mounts
	if !found.isApart() {
		folders, mounts = w.joinedFolders(found), found.storeMounts()
	}
	for _, mount := range mounts {
		folder := driver.Folder{Path: mount.Target, Dir: mount.Source}
		if overlay := mount.Overlay; overlay != nil {
			folder.Dir = overlay.Upper
			folder.Lower = slices.DeleteFunc(slices.Clone(overlay.Lower), func(dir string) bool { return dir == w.imageScaffoldDir() })
		}
		folders = append(folders, folder)
	}
	return folders, nil
}

func (w *worktree) joinedFolders(of *instance) []driver.Folder {
	written := func(path, dir string) driver.Folder {
		return driver.Folder{Path: path, Dir: dir, Stream: w.files.Stream(dir), Lower: of.Layers[path], OnHost: !of.Shape.Image}
	}
	folders := []driver.Folder{written("/", of.path(upperDir))}
	// Until its system is open, nothing but mount points and /run can differ from the default template.
	folders[0].Unsaved = !of.Shape.Image && !exists(of.path(systemDir))
	for _, path := range ownPaths {
		folders = append(folders, driver.Folder{Path: path, Lower: of.Layers[path], InRoot: of.placeOf(path)})
	}
	for _, path := range driver.SystemPaths {
		if dir := of.systemPath(path, upperDir); exists(dir) {
			folders = append(folders, written(path, dir))
		}
	}
	return folders
}

// foldersOfLost has only what the instance wrote, since nothing says what lay below. The empty lower
// folder marks each as an overlay's, whose whiteouts are not files.
func (w *worktree) foldersOfLost(lost *instance) (folders []driver.Folder) {
	if !lost.isApart() {
		guessed := *lost
		if name, err := os.Readlink(lost.path(upperDir) + driver.HomePath); err == nil && api.IsName(name) {
			guessed.Home = "/home/" + name
		}
		return w.joinedFolders(&guessed)
	}
	for _, path := range slices.Sorted(maps.Keys(apartDirs)) {
		if dir := lost.path(apartDirs[path]); exists(dir) {
			folders = append(folders, driver.Folder{Path: path, Dir: dir, Lower: []string{w.emptyDir()}})
		}
	}
	return folders
}
