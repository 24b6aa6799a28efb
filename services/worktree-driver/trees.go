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
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// treeDirs names the folder that takes an instance's writes to each tree.
var treeDirs = map[string]string{"/": rootDir, api.Workspace: workspaceDir, driver.HomePath: homeDir, driver.TempPath: tmpDir}

// planMounts sets a confined instance's Mounts, and makes the folders that they need.
func (w *worktree) planMounts(ctx context.Context, bound *instance, workspace driver.Workspace) error {
	paths := []string{api.Workspace, driver.HomePath, driver.TempPath}
	if bound.Shape.Image {
		paths = slices.Insert(paths, 0, "/")
	}
	bound.Mounts = nil
	for _, path := range paths {
		layers, err := w.layersAt(ctx, bound, workspace, path)
		if err != nil {
			return err
		}
		if (path == driver.HomePath || path == driver.TempPath) && isTiny(layers) {
			if layers, err = nil, w.copyTree(ctx, bound, workspace.Trees[path], bound.path(treeDirs[path])); err != nil {
				return err
			}
		}
		mount := bound.mount(path, layers)
		if mount.Overlay != nil && workspace.Trees[path] != nil {
			if path == api.Workspace {
				bound.Inherited = true
			} else if err := w.makeOwnedDir(mount.Overlay.Work); err != nil {
				return err
			}
		}
		bound.Mounts = append(bound.Mounts, mount)
	}
	store, err := hostenv.StoreOf(ctx, workspace)
	if store != "" {
		bound.Mounts = append(bound.Mounts, jail.Mount{Target: driver.StoreMount, Source: store, ReplacesTarget: bound.Shape.Image})
	}
	return err
}

// isTiny reports whether a copy takes less room than an overlay's own two folders, as with a home
// that has only git's settings.
func isTiny(layers []string) bool {
	if len(layers) != 1 {
		return false
	}
	folder, err := os.Open(layers[0])
	if err != nil {
		return false
	}
	defer folder.Close()
	files, _ := folder.Readdir(2)
	return len(files) == 0 || (len(files) == 1 && files[0].Mode().IsRegular() && files[0].Size() <= 4096)
}

func (w *worktree) copyTree(ctx context.Context, bound *instance, tree driver.Tree, dir string) error {
	if err := tree.Write(ctx, dir, ""); err != nil {
		return err
	}
	return filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		bound.copied = append(bound.copied, path)
		return errors.Join(err, os.Lchown(path, w.owner(), w.owner()))
	})
}

func (w *worktree) layersAt(ctx context.Context, bound *instance, workspace driver.Workspace, path string) (layers []string, err error) {
	if checkout := workspace.Checkout; path == api.Workspace && checkout != nil {
		if layers, err = checkout.Layers(ctx); err != nil {
			return nil, err
		}
		return append([]string{bound.path(branchDir)}, layers...), checkout.BranchLayer(bound.path(branchDir), workspace.Branch)
	}
	if tree := workspace.Trees[path]; tree != nil {
		layers, err = tree.Layers(ctx)
	}
	if path == "/" {
		layers = append(slices.Clip(layers), w.scaffoldDir())
	}
	return layers, err
}

// mount shows one of treeDirs, on top of the layers if there are any.
func (i *instance) mount(path string, layers []string) jail.Mount {
	mount, dir, work := jail.Mount{Target: path, ReplacesTarget: i.Shape.Image}, treeDirs[path], overlayDir
	if dir != workspaceDir {
		work += "-" + dir
	}
	if len(layers) == 0 {
		mount.Source, mount.Writable = i.path(dir), true
	} else {
		mount.Overlay = &jail.Overlay{Lower: layers, Upper: i.path(dir), Work: i.path(work)}
	}
	return mount
}

// storeMounts has the store's mount, if there is one.
func (i *instance) storeMounts() []jail.Mount {
	return slices.DeleteFunc(slices.Clone(i.Mounts), func(mount jail.Mount) bool { return mount.Target != driver.StoreMount })
}

// inheritTops gives each tree's own folder the mode and time that it had, since an overlay takes
// those from its upper folder. An image's root stays open to its user.
func (i *instance) inheritTops(trees map[string]driver.Tree) error {
	for _, mount := range i.Mounts {
		if overlay := mount.Overlay; overlay != nil && trees[mount.Target] != nil && mount.Target != "/" {
			top, err := os.Stat(overlay.Lower[0])
			if err != nil {
				return err
			}
			mode := top.Mode() & (fs.ModePerm | fs.ModeSticky | fs.ModeSetgid)
			if err := errors.Join(os.Chmod(overlay.Upper, mode), os.Chtimes(overlay.Upper, time.Time{}, top.ModTime())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *worktree) Folders(_ context.Context, name string) ([]driver.Folder, error) {
	found, err := w.find(name)
	if err != nil {
		return nil, err
	}
	if found.lost {
		return w.foldersOfLost(found), nil
	}
	var folders []driver.Folder
	for _, mount := range found.Mounts {
		folder := driver.Folder{Path: mount.Target, Dir: mount.Source}
		if overlay := mount.Overlay; overlay != nil {
			folder.Dir = overlay.Upper
			folder.Lower = slices.DeleteFunc(slices.Clone(overlay.Lower), func(dir string) bool { return dir == w.scaffoldDir() })
		}
		folders = append(folders, folder)
	}
	if !found.confined() {
		if found.hasWorkspace() {
			folders = append(folders, driver.Folder{Path: api.Workspace, Dir: found.path(workspaceDir)})
		}
		if found.Store != "" {
			folders = append(folders, driver.Folder{Path: driver.StoreMount, Dir: found.Store})
		}
	}
	if len(folders) == 0 {
		return nil, fmt.Errorf("the instance %s has no workspace", name)
	}
	return folders, nil
}

// foldersOfLost has only what the instance wrote, since nothing says what lay below. The empty lower
// folder marks each as an overlay's, whose whiteouts are not files.
func (w *worktree) foldersOfLost(lost *instance) (folders []driver.Folder) {
	for _, path := range slices.Sorted(maps.Keys(treeDirs)) {
		if dir := lost.path(treeDirs[path]); exists(dir) {
			folders = append(folders, driver.Folder{Path: path, Dir: dir, Lower: []string{w.emptyDir()}})
		}
	}
	return folders
}
