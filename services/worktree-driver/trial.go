package worktree

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"

	"godel.dev/godel/internal/backend/hostsystem"
	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// confine starts a jailer with the most that the host allows: a range of ids for each jail, one range for
// all, or one id. usersFault says why it is the last.
func (w *worktree) confine(ctx context.Context) (usersFault, err error) {
	config := jail.Config{Guest: w.Guest, Stage: w.stageDir(), Hidden: w.Covered(), Links: hostsystem.Links(), HostID: w.files.HostID, Survivor: w.survivor}
	config.Others, usersFault = jail.OtherIDs()
	if config.OwnRanges = usersFault == nil && config.HostID != 0; config.OwnRanges {
		if err = w.tryConfinement(ctx, config); err == nil {
			w.showsOwners = w.jailer.ShowsOwners("/usr")
			return nil, nil
		}
		slog.Warn("sandboxes share one range of host ids, since an overlay here takes no idmapped layers; that needs Linux 5.19, and ext4, XFS or Btrfs", "error", err)
		config.OwnRanges = false
	}
	if usersFault == nil {
		if usersFault = w.tryConfinement(ctx, config); usersFault == nil {
			return nil, nil
		}
		config.Others = driver.HostIDs{}
	}
	return usersFault, w.tryConfinement(ctx, config)
}

func (w *worktree) tryConfinement(ctx context.Context, config jail.Config) (err error) {
	w.files.Others = config.Others
	if w.jailer, err = jail.Start(config); err == nil {
		w.files.Jailer = w.jailer
		const name = "trial"
		// A full disk says nothing of the host, and the answer would outlast it.
		if err = errors.Join(w.startTrial(ctx, name), w.Destroy(ctx, name)); err == nil || diskspace.IsFull(err) {
			return nil
		}
		w.jailer.Close()
	}
	w.jailer, w.files.Jailer, w.files.Others = nil, nil, driver.HostIDs{}
	return err
}

// startTrial jails a guest and mounts its root, in place of any that an earlier run left.
func (w *worktree) startTrial(ctx context.Context, name string) error {
	shape := driver.Shape{Isolation: api.IsolationProcess, Resources: api.DefaultResources}
	if err := errors.Join(w.Destroy(ctx, name), w.Create(ctx, name, []byte(rand.Text()), shape)); err != nil {
		return err
	}
	trial, err := w.find(name)
	if err != nil {
		return err
	}
	mounted := *trial
	if err := w.planMounts(ctx, &mounted, driver.Workspace{}); err != nil {
		return err
	}
	w.remember(&mounted)
	return w.jailer.Attach(trial.Process.Pid, mounted.Mounts)
}

// survivors are the confined instances that are running, those of an earlier run included.
func (w *worktree) survivors() (alive []*instance) {
	names, _ := w.List(context.Background())
	for _, name := range names {
		found := w.remembered(name)
		if found == nil {
			found = w.read(name)
		}
		if found.confined() && found.Process.Alive() {
			alive = append(alive, found)
		}
	}
	return alive
}

// survivor is the jailer's Config.Survivor.
func (w *worktree) survivor() int {
	alive := w.survivors()
	if index := slices.IndexFunc(alive, func(found *instance) bool { return found.Others == w.files.Others && found.Mounts != nil }); index >= 0 {
		return alive[index].Process.Pid
	}
	return 0
}
