//go:build linux && amd64

package microvm

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/erofs"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// lowerOf returns the host's folders for each tree of a workspace, and its store.
func lowerOf(ctx context.Context, workspace driver.Workspace) (lower map[string][]string, store string, err error) {
	lower = map[string][]string{}
	for path, tree := range workspace.Trees {
		if layers, err := tree.Layers(ctx); err != nil {
			return nil, "", err
		} else if len(layers) > 0 && path != driver.StoreMount {
			lower[path] = layers
		}
	}
	if workspace.Checkout != nil {
		if lower[api.Workspace], err = workspace.Checkout.Layers(ctx); err != nil {
			return nil, "", err
		}
	}
	store, err = hostenv.StoreOf(ctx, workspace)
	return lower, store, err
}

func (d *microvm) Bind(ctx context.Context, name string, workspace driver.Workspace) (driver.Binding, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.Binding{}, err
	}
	bound := in.copyState()
	if err := hostenv.CheckTrees(bound.Shape, workspace); err != nil {
		return driver.Binding{}, err
	}
	if bound.Lower, bound.Store, err = lowerOf(ctx, workspace); err != nil {
		return driver.Binding{}, err
	}
	if err := d.plan(ctx, in, &bound, workspace); err != nil {
		return driver.Binding{}, err
	}
	if err := errors.Join(d.makeVolumes(bound.Shares), in.store(func(s *state) { *s = bound })); err != nil {
		return driver.Binding{}, err
	}
	switch err = d.attach(ctx, in, bound.Disks, bound.Bind); {
	case err == nil && hostenv.HasSystem(bound.Lower):
		err = d.OpenSystem(ctx, name)
	case err == nil || api.HasCode(err, api.CodeUnavailable):
	case len(workspace.Mounts)+len(workspace.Tools) > 0:
		err = api.Invalidf("mount", "%v", err)
	case len(workspace.Volumes) > 0:
		err = api.Invalidf("volume", "%v", err)
	}
	return bound.Binding, err
}

// plan fills in the layout, and makes its disks.
func (d *microvm) plan(ctx context.Context, in *instance, bound *state, workspace driver.Workspace) error {
	shares, tools, err := d.sharesOf(workspace, bound.Shape.Image)
	if err != nil {
		return err
	}
	bound.Shares, bound.Inherited = shares, workspace.Trees[api.Workspace] != nil
	bound.Bind, bound.Binding = &vmwire.Bind{GitConfig: workspace.GitConfig, Joined: true, Home: workspace.Home(bound.Shape.Image)}, driver.Binding{Env: hostenv.TemplateEnv(tools.SearchPath, d.Shared...)}
	for _, shared := range shares {
		bound.Bind.Shares = append(bound.Bind.Shares, shared.Share)
	}
	files := maps.Clone(bound.Lower)
	if bound.Shape.Image {
		root := bound.Lower[vmwire.Root]
		delete(files, vmwire.Root)
		if bound.Binding.Env = hostenv.ImageEnv(root, bound.Shape.User, tools.SearchPath); workspace.GitConfig != "" {
			bound.Bind.GitConfig = hostenv.ImageGitConfig(workspace.GitConfig)
		}
		if bound.Disks[vmwire.ImageDisk], err = d.layersDisk(ctx, bound, map[string][]string{vmwire.Root: root}, workspace.Trees); err != nil {
			return err
		}
	}
	maps.Copy(bound.Binding.Env, tools.Env)
	if bound.Store != "" {
		files[driver.StoreMount], bound.Binding.Store = []string{bound.Store}, driver.StoreMount
	}
	if bound.Bind.Trees = slices.Sorted(maps.Keys(files)); len(files) > 0 {
		if bound.Disks[vmwire.FilesDisk], err = d.layersDisk(ctx, bound, files, workspace.Trees); err != nil {
			return err
		}
	}
	if workspace.Checkout == nil {
		return nil
	}
	if err := workspace.Checkout.BranchLayer(in.path(branchDir), workspace.Branch); err != nil {
		return err
	}
	bound.Lower[api.Workspace] = append([]string{in.path(branchDir)}, bound.Lower[api.Workspace]...)
	bound.Bind.Branch, err = readFiles(os.DirFS(in.path(branchDir)))
	return err
}

// layersDisk has each tree at its place, or an image's root at its top. A store only grows, so the disk
// that was made for a checkout has all the objects that it needs.
func (d *microvm) layersDisk(ctx context.Context, bound *state, trees map[string][]string, from map[string]driver.Tree) (string, error) {
	account := hostenv.Account(bound.Shape)
	recipe, _ := json.Marshal([]any{account, trees})
	return d.sharedDisk(ctx, string(recipe), func() (tree *erofs.Tree, err error) {
		tree = erofs.NewTree(account.User, account.Group)
		for path, dirs := range trees {
			place, layers := vmwire.PlaceOf(bound.Bind.PathOf(path)), erofs.Layers{Dirs: dirs, OnHost: path == vmwire.Root || slices.Contains(driver.SystemPaths, path)}
			if bound.Shape.Image && path == vmwire.Root {
				place, layers.OnHost = "", false
			}
			// The disk is made for all who ask meanwhile, and so outlasts the first one's wait.
			layers.Owners, err = driver.OwnersOf(context.WithoutCancel(ctx), from[path])
			if err := errors.Join(err, tree.AddLayers(place, layers)); err != nil {
				return tree, err
			}
		}
		return tree, nil
	})
}

func readFiles(folder fs.FS) (map[string][]byte, error) {
	files := map[string][]byte{}
	return files, fs.WalkDir(folder, ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[path], err = fs.ReadFile(folder, path)
		}
		return err
	})
}

// attach puts the disks in place of the placeholders, and has the VM mount them.
func (d *microvm) attach(ctx context.Context, in *instance, shared disks, bind *vmwire.Bind) error {
	for _, slot := range []int{vmwire.ImageDisk, vmwire.FilesDisk} {
		if shared[slot] == "" {
			continue
		}
		if err := d.linkDisk(in, slot, shared[slot]); err != nil {
			return err
		}
		if err := d.monitor.Swap(ctx, in.machine(), slot); err != nil {
			return api.Errorf(api.CodeUnavailable, "%v", err)
		}
	}
	_, err := d.call(ctx, in, vmwire.Request{Operation: vmwire.OpBind, Bind: bind})
	return err
}

var _ driver.SystemOpener = (*microvm)(nil)

func (d *microvm) OpenSystem(ctx context.Context, name string) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	now := in.copyState()
	if now.Bind == nil || now.Shape.Image {
		return nil
	}
	if now.Opened == nil {
		// It is noted first, so that nothing is written there without being saved.
		now.Opened = hostenv.OpenedPaths(now.Lower)
		if err := in.store(func(s *state) { s.Opened = now.Opened }); err != nil {
			return err
		}
	}
	_, err = d.call(ctx, in, vmwire.Request{Operation: vmwire.OpOpenSystem, Paths: now.Opened})
	return err
}

// workPath is the disk with the sandbox's own files.
func (in *instance) workPath() string {
	if exists(in.path(workFile)) {
		return in.path(workFile)
	}
	return in.diskPath(vmwire.OwnDisk)
}

// rescue gives a new clone the work of a VM, which is in its workFile.
func (d *microvm) rescue(ctx context.Context, in *instance, of layout) error {
	if err := relink(in.path(workFile), in.diskPath(vmwire.RescueDisk)); err != nil {
		return err
	}
	if err := d.monitor.Swap(ctx, in.machine(), vmwire.RescueDisk); err != nil {
		return err
	}
	rescuer := guestOf(of.Shape)
	size := in.copyState().Size
	rescuer.Memory, rescuer.Pids = size.Memory, size.Pids
	bind := &vmwire.Bind{Trees: of.Bind.Trees, Branch: of.Bind.Branch, Joined: of.Bind.Joined, Home: of.Bind.Home, Rescue: rescuer}
	// A folder may have been moved from the image into the workspace.
	return d.attach(ctx, in, disks{vmwire.FilesDisk: of.Disks[vmwire.FilesDisk], vmwire.ImageDisk: of.Disks[vmwire.ImageDisk]}, bind)
}

// Revive starts a VM on the default template, since an image may lack git and the old disk may be full.
func (d *microvm) Revive(ctx context.Context, name string, key []byte) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	old := in.copyState()
	if old.Bind == nil {
		return errors.New("the VM never had a workspace, or its state is lost")
	}
	if err := os.Link(in.diskPath(vmwire.OwnDisk), in.path(workFile)); err != nil && !exists(in.path(workFile)) {
		return err
	}
	in.update(func(s *state) { s.Key = key })
	size := d.description.Capabilities.DefaultResources()
	size.Memory, size.Disk = max(size.Memory, old.Shape.Resources.Memory), max(size.Disk, old.Shape.Resources.Disk)
	if err = d.clone(ctx, in, driver.Shape{Resources: size}); err == nil {
		err = d.rescue(ctx, in, old.layout)
	}
	if err != nil {
		// A blank VM must not pass for the sandbox.
		return errors.Join(err, in.kill(context.WithoutCancel(ctx)))
	}
	return nil
}

// BindBeside works on a copy of the other's disk as it is now.
func (d *microvm) BindBeside(ctx context.Context, name, other string) (driver.Binding, error) {
	in, err := d.find(name)
	owner, ownerErr := d.find(other)
	if err := errors.Join(err, ownerErr); err != nil {
		return driver.Binding{}, err
	}
	if _, err := d.call(ctx, owner, vmwire.Request{Operation: vmwire.OpSync}); err != nil {
		return driver.Binding{}, err
	}
	if err := d.whileStopped(ctx, owner, func(monitor.Machine) error { return sparse.Copy(in.path(workFile), owner.workPath()) }); err != nil {
		return driver.Binding{}, err
	}
	return driver.Binding{Env: hostenv.TemplateEnv(nil, d.Shared...)}, d.rescue(ctx, in, owner.copyState().layout)
}

// Folders revives an instance that has been killed, since only a VM may read its disk.
func (d *microvm) Folders(ctx context.Context, name string) (folders []driver.Folder, err error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	now := in.copyState()
	if !now.Process.Alive() {
		if err := errors.Join(in.kill(ctx), d.Revive(ctx, name, now.Key)); err != nil {
			return nil, err
		}
	}
	joined := now.Bind != nil && now.Bind.Joined
	for _, path := range append([]string{vmwire.Root, api.Workspace, driver.HomePath, driver.TempPath}, now.Opened...) {
		folder := driver.Folder{Path: path, Lower: now.Lower[path], Stream: func(ctx context.Context) (io.ReadCloser, error) {
			_, stream, err := d.open(ctx, in, vmwire.Request{Operation: vmwire.OpExport, Tree: path})
			return &export{stream, 2*now.Shape.Resources.Disk + 64*api.MiB}, err
		}}
		switch {
		case path == vmwire.Root || slices.Contains(now.Opened, path):
			folder.OnHost, folder.Unsaved = !now.Shape.Image, !now.Shape.Image && now.Opened == nil
		case joined:
			folder.InRoot, folder.Stream = now.Bind.PathOf(path), nil
		}
		folders = append(folders, folder)
	}
	if now.Store != "" {
		folders = append(folders, driver.Folder{Path: driver.StoreMount, Dir: now.Store})
	}
	return folders, nil
}

// export is a stream that may neither stall nor go on for ever.
type export struct {
	net.Conn
	left api.Size
}

func (e *export) Read(into []byte) (int, error) {
	if e.left <= 0 {
		return 0, errors.New("the VM sent more than its disk can hold")
	}
	_ = e.SetReadDeadline(time.Now().Add(callTimeout))
	count, err := e.Conn.Read(into)
	e.left -= api.Size(count)
	return count, err
}
