package worktree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func volumeDir(driverDir, id string) string { return filepath.Join(driverDir, "volumes", id) }

// volumeMounts checks the volumes against each other and the other mounts, and makes the new ones.
func (w *worktree) volumeMounts(volumes []driver.VolumeMount, image bool, others []jail.Mount) ([]jail.Mount, error) {
	mounts, err := hostenv.VolumeMounts(volumeDir(w.Dir, ""), volumes, image, others)
	if err != nil {
		return nil, err
	}
	for _, mount := range mounts {
		var stat unix.Stat_t
		if err = w.makeOwnedDir(mount.Source); errors.Is(err, fs.ErrExist) {
			// Whoever made it may not have got this far. Later a sandbox may have given it to another of its users.
			if err = unix.Stat(mount.Source, &stat); err == nil && w.files.Others.OwnerOf(stat.Uid, stat.Gid) == (driver.Owner{}) {
				err = os.Chown(mount.Source, w.owner(), w.owner())
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return mounts, nil
}

func (w *worktree) RemoveVolume(_ context.Context, id string) error {
	if err := hostenv.CheckVolumeID(id); err != nil {
		return err
	}
	for _, user := range w.known(func(candidate *instance) bool {
		return slices.ContainsFunc(candidate.Volumes, func(volume driver.VolumeMount) bool { return volume.ID == id })
	}) {
		if user.Process.Alive() {
			return api.Errorf(api.CodeConflict, "a running sandbox has the volume")
		}
	}
	w.disk.forgetVolume(id)
	return w.trash.put(volumeDir(w.Dir, id))
}
