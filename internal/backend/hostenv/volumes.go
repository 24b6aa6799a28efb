package hostenv

import (
	"fmt"
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// CheckVolumeID refuses an id that is not a folder's name.
func CheckVolumeID(id string) error {
	if !filepath.IsLocal(id) || filepath.Base(id) != id || id == "." {
		return fmt.Errorf("%q is not a volume's id", id)
	}
	return nil
}

// VolumeMounts checks the volumes, which have their folders in dir, against each other and the other mounts.
func VolumeMounts(dir string, volumes []driver.VolumeMount, image bool, others []jail.Mount) ([]jail.Mount, error) {
	var mounts []jail.Mount
	for _, volume := range volumes {
		path := filepath.Clean(volume.Path)
		if err := CheckVolumeID(volume.ID); err != nil {
			return nil, err
		}
		if err := checkVolumePath(path, image); err != nil {
			return nil, err
		}
		if slices.ContainsFunc(slices.Concat(mounts, others), func(other jail.Mount) bool { return other.Target == path }) {
			return nil, api.Invalidf("volume", "two things are to be mounted at %s", path)
		}
		mounts = append(mounts, jail.Mount{Target: path, Source: filepath.Join(dir, volume.ID), Writable: !volume.ReadOnly, Owned: true})
	}
	return mounts, nil
}

func checkVolumePath(path string, image bool) error {
	if !filepath.IsAbs(path) {
		return api.Invalidf("volume", "%q is not an absolute path", path)
	}
	// A volume can be inside the open folders, and can cover none of either kind.
	open := []string{api.Workspace, driver.HomePath, driver.TempPath}
	closed := []string{"/proc", "/dev", "/sys", "/run/godel", api.Workspace + "/.git"}
	if system := append([]string{"/etc", jail.OptDir}, jail.SystemDirs...); image {
		open = append(open, system...)
	} else {
		closed = append(closed, system...)
	}
	for _, own := range slices.Concat(open, closed) {
		if hosttool.Within(own, path) || (hosttool.Within(path, own) && slices.Contains(closed, own)) {
			return api.Invalidf("volume", "%s clashes with the sandbox's own %s; name another place, such as /data or %s/data", path, own, api.Workspace)
		}
	}
	return nil
}
