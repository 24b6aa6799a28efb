//go:build linux && amd64

package microvm

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/sharefs"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// share is a volume, a mount or part of a tool, which the VM reaches by FUSE.
type share struct {
	vmwire.Share
	Source string `json:"source,omitempty"`
	// Size is set for a volume.
	Size api.Size `json:"size,omitempty"`
}

func (d *microvm) sharesOf(workspace driver.Workspace, image bool) (shares []share, tools hosttool.Needs, err error) {
	extras, err := d.Extras(workspace, image, d.Shared)
	if err != nil {
		return nil, tools, err
	}
	volumes, err := hostenv.VolumeMounts(d.path(volumesDir), workspace.Volumes, image, extras.Mounts)
	for index, mount := range slices.Concat(volumes, extras.Mounts) {
		shared := share{Share: vmwire.Share{Target: mount.Target, Link: mount.Link, Account: mount.Account, Writable: mount.Writable, Volume: mount.Owned}, Source: mount.Source}
		if index < len(volumes) {
			shared.Size = workspace.Volumes[index].Size
		} else if info, err := os.Stat(mount.Source); err == nil && !info.IsDir() {
			if shared.IsFile = true; !info.Mode().IsRegular() {
				return nil, tools, api.Invalidf("mount", "a VM can be shown only files and folders, and %s is neither", mount.Source)
			}
		}
		shares = append(shares, shared)
	}
	// A folder has to be there before what goes inside it.
	slices.SortStableFunc(shares, func(a, b share) int { return cmp.Compare(a.Target, b.Target) })
	return shares, extras.Tools, err
}

func (d *microvm) makeVolumes(shares []share) error {
	for _, shared := range shares {
		if shared.Size == 0 {
			continue
		}
		if err := os.MkdirAll(shared.Source, 0o755); err != nil {
			return err
		}
		d.quota(shared).Resize(int64(shared.Size))
	}
	return nil
}

func (d *microvm) quota(volume share) *sharefs.Quota {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.quotas[volume.Source] == nil {
		d.quotas[volume.Source] = sharefs.NewQuota(volume.Source, int64(volume.Size))
	}
	return d.quotas[volume.Source]
}

// serveShares answers the streams that a VM's init opens, a few at once.
func (d *microvm) serveShares(in *instance, session *yamux.Session) {
	for turns := make(chan struct{}, 16); ; {
		turns <- struct{}{}
		stream, err := session.Accept()
		if err != nil {
			return
		}
		var served []sharefs.Share
		for _, shared := range in.copyState().Shares {
			if served = append(served, sharefs.Share{Path: shared.Source, Writable: shared.Writable, Volume: shared.Size > 0}); shared.Size > 0 {
				served[len(served)-1].Quota = d.quota(shared)
			}
		}
		go func() {
			_ = sharefs.Serve(stream, served)
			<-turns
		}()
	}
}

func (d *microvm) RemoveVolume(_ context.Context, id string) error {
	if err := hostenv.CheckVolumeID(id); err != nil {
		return err
	}
	dir := d.path(volumesDir, id)
	for _, in := range d.all() {
		if now := in.copyState(); now.Process.Alive() && slices.ContainsFunc(now.Shares, func(shared share) bool { return shared.Source == dir }) {
			return api.Errorf(api.CodeConflict, "a running sandbox has the volume")
		}
	}
	d.mutex.Lock()
	delete(d.quotas, dir)
	d.mutex.Unlock()
	// Without root, a folder that a sandbox closed has to be opened first.
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return os.RemoveAll(dir)
}
