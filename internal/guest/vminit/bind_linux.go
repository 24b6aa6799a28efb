package vminit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/confine/sharefs"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
)

func mountShared(slot int, target string) error {
	return mount(diskPath(slot), target, "erofs", unix.MS_RDONLY, "")
}

func (m *machine) bind(wanted *vmwire.Bind) error {
	g := m.guest.Load()
	if wanted.Rescue != nil {
		g.end()
		g = &guest{Guest: *wanted.Rescue, disk: rescueDir}
		if err := errors.Join(awaitRescueDisk(), mountOwn(vmwire.RescueDisk, rescueDir), m.launch(g)); err != nil {
			return err
		}
	}
	var errs []error
	if g.Image && !wanted.Rehearsal {
		errs = append(errs, mountShared(vmwire.ImageDisk, imageDir))
	}
	if wanted.Rehearsal {
		errs = append(errs, mountShared(vmwire.RescueDisk, filesDir))
	} else if len(wanted.Trees) > 0 {
		errs = append(errs, mountShared(vmwire.FilesDisk, filesDir))
	}
	if err := errors.Join(append(errs, g.writeBranch(wanted.Branch))...); err != nil {
		return err
	}
	mounts, err := g.planMounts(wanted)
	if err != nil {
		return err
	}
	for index, share := range wanted.Shares {
		shown, err := m.mountShare(g, index, share)
		if err != nil {
			return err
		}
		mounts = append(mounts, shown)
	}
	return m.jailer.Attach(g.pid, mounts)
}

// awaitRescueDisk returns when the kernel has heard of the disk's new size.
func awaitRescueDisk() error {
	placeholder := strconv.FormatInt(int64(vmwire.RescuePlaceholder/512), 10) + "\n"
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if sectors, err := os.ReadFile("/sys/block/" + filepath.Base(diskPath(vmwire.RescueDisk)) + "/size"); err != nil || string(sectors) != placeholder {
			return err
		}
	}
	return errors.New("the disk with the work did not arrive")
}

func (g *guest) writeFile(path string, content []byte) error {
	return errors.Join(os.WriteFile(path, content, 0o644), os.Chown(path, g.User, g.Group))
}

func (g *guest) writeBranch(files map[string][]byte) error {
	made := map[string]bool{filepath.Dir(branchDir): true}
	for name, content := range files {
		path := filepath.Join(branchDir, name)
		for dir := filepath.Dir(path); !made[dir]; dir = filepath.Dir(dir) {
			if err := errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, g.User, g.Group)); err != nil {
				return err
			}
			made[dir] = true
		}
		if err := g.writeFile(path, content); err != nil {
			return err
		}
	}
	return nil
}

// lower lists what lies below a tree's upper folder, topmost first.
func (g *guest) lower(wanted *vmwire.Bind, tree string) (layers []string) {
	if tree == vmwire.Root {
		return []string{imageDir, scaffoldDir}
	}
	// A rescue changes nothing on the old disk, which may be full.
	if wanted.Rescue != nil && tree != vmwire.Temp {
		layers = append(layers, g.writtenDir(tree))
	}
	if tree == api.Workspace && len(wanted.Branch) > 0 {
		layers = append(layers, branchDir)
	}
	if slices.Contains(wanted.Trees, tree) {
		layers = append(layers, filepath.Join(filesDir, vmwire.TreeName(tree)))
	}
	return layers
}

func (g *guest) planMounts(wanted *vmwire.Bind) (mounts []jail.Mount, err error) {
	for _, tree := range writtenTrees {
		if tree == vmwire.Root && (!g.Image || wanted.Rehearsal) {
			continue
		}
		written := filepath.Join(ownDir, vmwire.TreeName(tree))
		if tree == vmwire.Home && wanted.GitConfig != "" && wanted.Rescue == nil {
			err = errors.Join(err, g.writeFile(written+"/.gitconfig", []byte(wanted.GitConfig)))
		}
		shown := jail.Mount{Target: tree, ReplacesTarget: g.Image, Source: written, Writable: true}
		if lower := g.lower(wanted, tree); len(lower) > 0 {
			shown.Source, shown.Overlay = "", &jail.Overlay{Lower: lower, Upper: written, Work: workDir(tree)}
			if tree != vmwire.Root && lower[0] != branchDir && wanted.Rescue == nil {
				err = errors.Join(err, inheritTop(written, lower[0]))
			}
		}
		mounts = append(mounts, shown)
	}
	if slices.Contains(wanted.Trees, vmwire.Store) {
		mounts = append(mounts, jail.Mount{Target: vmwire.Store, ReplacesTarget: g.Image, Source: filepath.Join(filesDir, vmwire.TreeName(vmwire.Store))})
	}
	return mounts, err
}

// inheritTop is needed because an overlay takes its top folder's mode and time from the upper one.
func inheritTop(upper, lower string) error {
	top, err := os.Stat(lower)
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(upper, top.Mode()&(fs.ModePerm|fs.ModeSticky|fs.ModeSetgid)), os.Chtimes(upper, time.Time{}, top.ModTime()))
}

func (m *machine) mountShare(g *guest, index int, share vmwire.Share) (jail.Mount, error) {
	if share.Link != "" || share.Account {
		return jail.Mount{Target: share.Target, Link: share.Link, Account: share.Account}, nil
	}
	point := filepath.Join(sharesDir, strconv.Itoa(index))
	err := os.MkdirAll(sharesDir, 0o755)
	if share.IsFile {
		err = errors.Join(err, os.WriteFile(point, nil, 0o644))
	} else {
		err = errors.Join(err, os.Mkdir(point, 0o755))
	}
	if err == nil {
		err = m.shares.Mount(sharefs.Mount{Share: index, Target: point, IsFile: share.IsFile, ReadOnly: !share.Writable, User: g.User, Group: g.Group})
	}
	return jail.Mount{Target: share.Target, Source: point, Writable: share.Writable}, err
}

func (m *machine) unbind(g *guest) error {
	return errors.Join(
		m.jailer.Detach(g.pid, []string{api.Workspace, vmwire.Home, vmwire.Temp, vmwire.Store}),
		unix.Unmount(filesDir, 0), os.RemoveAll(branchDir), os.Remove(g.writtenDir(vmwire.Home)+"/.gitconfig"),
	)
}
