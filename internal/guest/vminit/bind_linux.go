package vminit

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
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
	image := g.Image && !wanted.Rehearsal
	if wanted.Rescue != nil {
		g.end()
		g, image = &guest{Guest: *wanted.Rescue, disk: rescueDir, apart: !wanted.Joined}, wanted.Joined && wanted.Rescue.Image
		g.Image = false
		if err := errors.Join(awaitRescueDisk(), mountOwn(vmwire.RescueDisk, rescueDir), m.launch(g)); err != nil {
			return err
		}
	}
	var errs []error
	if image {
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
	mounts, err := g.planMounts(wanted, image)
	if err != nil {
		return err
	}
	for index, share := range wanted.Shares {
		shown, err := m.mountShare(g, index, share)
		if err != nil {
			return err
		}
		g.shares = append(g.shares, shown)
	}
	return m.jailer.Attach(g.pid, append(mounts, g.shares...))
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
	made := map[string]bool{branchDir: true}
	for name, content := range files {
		path := filepath.Join(branchDir, api.Workspace, name)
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

// joinedAt is where the root's overlay is for a guest that has only the sandbox's own trees from it.
const joinedAt = "/run/godel/joined"

func (g *guest) planMounts(wanted *vmwire.Bind, image bool) (mounts []jail.Mount, err error) {
	root := jail.Mount{Target: vmwire.Root, ReplacesTarget: g.Image, Overlay: g.rootOverlay(wanted, image)}
	switch {
	case g.apart:
		mounts, err = g.planApart(wanted)
	case wanted.Rehearsal || wanted.Rescue != nil:
		mounts = []jail.Mount{{Target: joinedAt, Overlay: root.Overlay}}
		for _, tree := range ownTrees {
			mounts = append(mounts, jail.Mount{Target: tree, SameAs: joinedAt + wanted.PathOf(tree)})
		}
	case g.Image:
		mounts = []jail.Mount{root}
	default:
		mounts = []jail.Mount{root, {Target: jail.SudoPath, Source: guestPath, Writable: true}}
	}
	if wanted.Rescue == nil {
		err = errors.Join(err, g.prepareUpper(wanted, image))
	}
	if slices.Contains(wanted.Trees, vmwire.Store) {
		mounts = append(mounts, jail.Mount{Target: vmwire.Store, ReplacesTarget: g.Image, Source: filesDir + vmwire.PlaceOf(vmwire.Store)})
	}
	return mounts, err
}

func (g *guest) rootOverlay(wanted *vmwire.Bind, image bool) *jail.Overlay {
	overlay := &jail.Overlay{Upper: ownDir + upperName, Work: ownDir + workName}
	add := func(wanted bool, layers ...string) {
		if wanted {
			overlay.Lower = append(overlay.Lower, layers...)
		}
	}
	// A rescue changes nothing on the old disk, which may be full.
	add(wanted.Rescue != nil, rescueDir+upperName)
	add(len(wanted.Branch) > 0, branchDir)
	add(slices.ContainsFunc(ownTrees, func(tree string) bool { return slices.Contains(wanted.Trees, tree) }), filesDir+vmwire.OwnTrees)
	add(true, topsDir)
	add(slices.Contains(wanted.Trees, vmwire.Root), filesDir+vmwire.PlaceOf(vmwire.Root))
	add(image, imageDir, scaffoldDir)
	add(!image, vmwire.TemplateRoot)
	return overlay
}

// prepareUpper is needed because an overlay takes a folder's owner, mode and time from the upper one.
func (g *guest) prepareUpper(wanted *vmwire.Bind, image bool) (err error) {
	upper := ownDir + upperName
	if err = jail.MoveHome(upper, wanted.PathOf(vmwire.Home)); err == nil && wanted.GitConfig != "" {
		err = g.writeFile(upper+vmwire.Home+"/.gitconfig", []byte(wanted.GitConfig))
	}
	for _, tree := range ownTrees {
		if slices.Contains(wanted.Trees, tree) && (tree != api.Workspace || len(wanted.Branch) == 0) {
			err = errors.Join(err, inheritTop(upper+tree, filesDir+vmwire.PlaceOf(wanted.PathOf(tree)), 0))
		}
	}
	if image {
		// Some images' tops are closed to everybody.
		err = errors.Join(err, inheritTop(upper, imageDir, 0o755))
	}
	return err
}

func inheritTop(upper, lower string, least fs.FileMode) error {
	top, err := os.Stat(lower)
	if err != nil {
		return err
	}
	owner := top.Sys().(*syscall.Stat_t)
	return errors.Join(os.Chown(upper, int(owner.Uid), int(owner.Gid)),
		os.Chmod(upper, top.Mode()&(fs.ModePerm|fs.ModeSticky|fs.ModeSetgid)|least), os.Chtimes(upper, time.Time{}, top.ModTime()))
}

// apartNames are the trees' folders on the disks of a VM from the first release, which had an overlay for each.
var apartNames = map[string]string{vmwire.Root: "/root", api.Workspace: "/workspace", vmwire.Home: "/home", vmwire.Temp: "/tmp"}

// planApart rescues such a VM's work.
func (g *guest) planApart(wanted *vmwire.Bind) (mounts []jail.Mount, err error) {
	for _, tree := range ownTrees {
		overlay := &jail.Overlay{Upper: ownDir + upperName + tree, Work: ownDir + workName + apartNames[tree], Lower: []string{rescueDir + apartNames[tree]}}
		if tree == api.Workspace && len(wanted.Branch) > 0 {
			overlay.Lower = append(overlay.Lower, branchDir+tree)
		}
		if slices.Contains(wanted.Trees, tree) {
			overlay.Lower = append(overlay.Lower, filesDir+apartNames[tree])
		}
		mounts, err = append(mounts, jail.Mount{Target: tree, Overlay: overlay}), errors.Join(err, os.Mkdir(overlay.Work, 0o700))
	}
	return mounts, err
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
		err = m.shares.Mount(sharefs.Mount{Share: index, Target: point, IsFile: share.IsFile, ReadOnly: !share.Writable, Volume: share.Volume, User: g.User, Group: g.Group})
	}
	return jail.Mount{Target: share.Target, Source: point, Writable: share.Writable, Owned: share.Volume}, err
}

func (m *machine) unbind(g *guest) error {
	return errors.Join(
		m.jailer.Detach(g.pid, append([]string{vmwire.Store, joinedAt}, ownTrees...)),
		unix.Unmount(filesDir, 0), os.RemoveAll(branchDir), os.Remove(ownDir+upperName+vmwire.Home+"/.gitconfig"),
	)
}
