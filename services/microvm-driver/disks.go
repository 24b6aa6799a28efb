//go:build linux && amd64

package microvm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/hostsystem"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/microvm-driver/internal/erofs"
)

// A shared disk is the one file in a folder that is named after its content. Each instance that
// uses it has a hard link, so the file's change time is that of its last use.
const (
	diskFile = "disk"
	// A file beside that folder, with neededSuffix, marks a system disk that a memory snapshot needs.
	neededSuffix = ".needed"

	// placeholderSize is what a VM believes of a disk that it gets later, and so bounds every disk.
	placeholderSize = 1024 * api.GiB

	unusedFor, neededFor = time.Hour, 30 * 24 * time.Hour
)

func (d *microvm) diskPath(id string) string { return d.path(disksDir, id, diskFile) }

// useDisk reports whether the disk is here, and keeps it for another while.
func (d *microvm) useDisk(id string) bool {
	return os.Chtimes(d.diskPath(id), time.Now(), time.Time{}) == nil
}

// sharedDisk returns the id of the disk that holds a tree. The same recipe must give the same files.
func (d *microvm) sharedDisk(ctx context.Context, recipe string, read func() (*erofs.Tree, error)) (string, error) {
	d.mutex.Lock()
	id := d.disks[recipe]
	d.mutex.Unlock()
	if id != "" && d.useDisk(id) {
		return id, nil
	}
	return d.once(ctx, recipe, func(ctx context.Context) (id string, err error) {
		for tries := 0; tries == 0 || (tries < 3 && errors.Is(err, erofs.ErrChanged)); tries++ {
			var tree *erofs.Tree
			if tree, err = read(); err == nil {
				id = tree.Digest()
				err = d.addDisk(id, func(path string) error { return writeDisk(ctx, tree, path) })
			}
		}
		if err != nil {
			return "", fmt.Errorf("making a disk for the VM: %w", err)
		}
		d.mutex.Lock()
		defer d.mutex.Unlock()
		d.disks[recipe] = id
		return id, nil
	})
}

func writeDisk(ctx context.Context, tree *erofs.Tree, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	return errors.Join(tree.Write(ctx, file), file.Close())
}

// addDisk has create make the file, unless the disk is here.
func (d *microvm) addDisk(id string, create func(path string) error) error {
	if d.useDisk(id) {
		return nil
	}
	return d.publish(d.path(disksDir, id), func(dir string) error { return create(filepath.Join(dir, diskFile)) })
}

// publish makes a folder of files that is either whole or absent, even after the host has crashed.
func (d *microvm) publish(path string, fill func(dir string) error) error {
	dir, err := os.MkdirTemp(d.path(scratchDir), "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := fill(dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		file, openErr := os.Open(filepath.Join(dir, entry.Name()))
		if err = errors.Join(err, openErr); openErr == nil {
			err = errors.Join(err, file.Sync(), file.Close())
		}
	}
	if err == nil && os.Rename(dir, path) != nil && !exists(path) {
		return fmt.Errorf("%s could not be made", path)
	}
	return err
}

func (d *microvm) systemRecipe() string { return "system" + hostsystem.Stamp(d.Shared...) }

// systemDisk holds the default template. Every VM has the same one, and a VM's root can read all of it,
// so it has only those private folders that are shared.
func (d *microvm) systemDisk(ctx context.Context) (string, error) {
	return d.sharedDisk(ctx, d.systemRecipe(), func() (*erofs.Tree, error) {
		unshared := slices.DeleteFunc(slices.Clone(hostenv.PrivateDirs), func(dir string) bool { return slices.Contains(d.Shared, dir) })
		hidden, tree := append(d.Hidden(), unshared...), erofs.NewTree(0, 0)
		for _, dir := range []string{"/dev", "/proc", "/sys", "/run", "/etc"} {
			tree.AddFolder(dir)
		}
		err := tree.AddPublic(slices.Concat(jail.SystemDirs, d.Shared, jail.EtcPaths()), func(path string) bool {
			return slices.Contains(hidden, path) || slices.ContainsFunc(d.config.Exclude, func(pattern string) bool {
				matches, _ := filepath.Match(pattern, path)
				return matches
			})
		})
		links, system := hostsystem.Files{}, hostsystem.System()
		for name := range hostsystem.Links() {
			if tree.Has(filepath.Dir(name)) {
				links[name] = system[name]
			}
		}
		system.DropPackageLists()
		tree.AddFiles("", links)
		tree.AddFiles(vmwire.TemplateRoot, hostsystem.Root(""))
		tree.AddFiles(vmwire.TemplateSystem, system)
		if err == nil && !d.useDisk(tree.Digest()) {
			slog.Info("copying the host's system folders to a disk for VMs; --vm-exclude makes it smaller")
		}
		return tree, err
	})
}

// prune removes the disks and bases that nothing has used for a while.
func (d *microvm) prune() {
	d.mutex.Lock()
	current := d.disks[d.systemRecipe()]
	d.mutex.Unlock()
	remove := func(dir string) {
		// Moved first, so that a crash leaves no half of one.
		doomed := d.path(scratchDir, "pruned-"+filepath.Base(dir))
		if err := errors.Join(os.Rename(dir, doomed), os.RemoveAll(doomed), os.RemoveAll(dir+neededSuffix)); err != nil {
			slog.Warn("an unused disk was not removed", "error", err)
		}
	}
	disks, _ := filepath.Glob(d.diskPath("*"))
	for _, path := range disks {
		dir, keptFor := filepath.Dir(path), unusedFor
		if exists(dir+neededSuffix) || filepath.Base(dir) == current {
			keptFor = neededFor
		}
		var stat syscall.Stat_t
		if syscall.Stat(path, &stat) == nil && stat.Nlink == 1 && time.Since(time.Unix(stat.Ctim.Unix())) > keptFor {
			remove(dir)
		}
	}
	bases, _ := filepath.Glob(d.path(basesDir, "*"))
	for _, dir := range bases {
		if info, err := os.Stat(dir); err == nil && time.Since(info.ModTime()) > api.Retention {
			remove(dir)
		}
	}
}
