package node

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	// deriveTimeout is a little less than the scheduler waits.
	deriveTimeout = 15 * time.Minute
	pushTimeout   = 10 * time.Minute
)

// written returns nothing, and false, if git has to look at every file.
func (e *exporter) written(ctx context.Context, snapshot string) (written []snapstore.Written, known bool) {
	if snapshot == "" {
		return nil, false
	}
	written, known, err := e.storage.snapshots.Written(ctx, e.spec.Team, snapshot, api.Workspace, gitwork.MaxWritten)
	// An empty workspace has no base layers, but differs from a commit.
	return written, err == nil && known && (len(written) > 0 || e.record.get().CheckoutLayers > 0 || e.record.get().Commit == "")
}

// foresee says what can be told of the work from the names of the files that were written.
func (e *exporter) foresee(ctx context.Context, snapshot string) *api.Work {
	written, known := e.written(ctx, snapshot)
	// To look at a repository is to write its index.
	written = slices.DeleteFunc(written, func(file snapstore.Written) bool { return file.Path == ".git/index" })
	if known && len(written) == 0 {
		return &api.Work{Commit: e.record.get().Commit}
	}
	copied := gitwork.Copied(e.record.get().Copied)
	return &api.Work{Pending: true, Changed: !known || slices.ContainsFunc(written, func(file snapstore.Written) bool {
		isUsers := e.uncommitted[file.Path] && file.Modified.Before(e.began)
		isCopy := copied.Holds(file.Path) || (len(copied) > 0 && file.Path == gitExcludes)
		return !isUsers && !isCopy && !strings.HasPrefix(file.Path, gitwork.UncommittedDir)
	})}
}

// store puts git's view of a sandbox whose commands have ended into the blob store. It tries the
// sandbox's own guest, a new one on the same files, and a new instance from the snapshot, if there is one.
func (e *exporter) store(ctx context.Context, snapshot string, onlyFromSnapshot bool) (work *api.Work, summary gitwork.Summary, err error) {
	ctx, cancel := context.WithTimeout(ctx, deriveTimeout)
	defer cancel()
	release, err := e.storage.deriving.acquire(ctx, e.spec.Team)
	if err != nil {
		return nil, gitwork.Summary{}, err
	}
	defer release()
	err = e.storage.floor.runTask(ctx, e.spec, func(ctx context.Context) (err error) {
		work, summary, err = e.tryGuests(ctx, snapshot, onlyFromSnapshot)
		return err
	})
	return work, summary, err
}

func (e *exporter) tryGuests(ctx context.Context, snapshot string, onlyFromSnapshot bool) (work *api.Work, summary gitwork.Summary, err error) {
	request := e.request()
	written, _ := e.written(ctx, snapshot)
	for _, file := range written {
		request.Written = append(request.Written, file.Path)
	}
	// A pull can make the bundle again from the snapshot, but a push needs it here.
	optional := snapshot != "" && !e.spec.Request.Push
	storeFrom := func(guest *guestclient.Client, request gitwork.Request) (err error) {
		if work, summary, err = e.storeFrom(ctx, guest, request, optional); err == nil && snapshot != "" {
			err = leftOutForWantOfRoom(work.Omissions)
		}
		return err
	}
	if own := e.guest.current(); isConnected(own) && !e.spec.hasVolumeInWorkspace() {
		strict := request
		if strict.Strict = true; storeFrom(own, strict) == nil {
			return work, summary, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return nil, summary, err
	}
	if request.Rescue, request.Disposable = true, snapshot != ""; !onlyFromSnapshot {
		var revived *guestclient.Client
		if revived, err = e.revive(ctx); err == nil {
			err = storeFrom(revived, request)
		}
	}
	if (onlyFromSnapshot || err != nil) && snapshot != "" && ctx.Err() == nil {
		if err != nil {
			slog.Warn("git could not read a sandbox's own files, and tries its snapshot", "sandbox", e.spec.ID, "error", err)
		}
		err = e.withInstanceFrom(ctx, snapshot, func(guest *guestclient.Client, binding driver.Binding) error {
			request.Store = binding.Store
			return storeFrom(guest, request)
		})
	}
	return work, summary, err
}

// leftOutForWantOfRoom makes an error of a file that git could take at another try.
func leftOutForWantOfRoom(omissions api.Omissions) error {
	for _, file := range omissions.LeftOut {
		if err := errors.New(file.Why); diskspace.IsFull(err) {
			return err
		}
	}
	return nil
}

func (e *exporter) revive(ctx context.Context) (*guestclient.Client, error) {
	stored := e.record.get()
	e.guest.set(nil)
	if err := e.backend.driver.Kill(ctx, stored.Instance); err != nil {
		return nil, err
	}
	if err := e.storage.refetch(ctx, e.spec, stored.Layers); err != nil {
		return nil, err
	}
	if err := e.backend.driver.Revive(ctx, stored.Instance, stored.Key); err != nil {
		return nil, err
	}
	guest, err := e.backend.connect(ctx, stored.Instance, stored.Key)
	if err != nil {
		return nil, err
	}
	e.guest.set(guest)
	// Only the template's environment: the spawn's may be what kept git from running.
	return guest, e.claim(ctx, guest, stored.Env)
}

// withInstanceFrom shows a snapshot's files on the default template, since an image may lack git.
func (e *exporter) withInstanceFrom(ctx context.Context, snapshot string, use func(*guestclient.Client, driver.Binding) error) error {
	from, err := e.storage.openOrigin(ctx, e.spec.Team, snapshot)
	if err != nil {
		return err
	}
	workspace := driver.Workspace{Trees: map[string]driver.Tree{}}
	for path, tree := range from.trees {
		if path == driver.StoreMount || slices.Contains(ownPaths, path) {
			workspace.Trees[path] = tree
		}
	}
	spare, err := e.createSpare(ctx)
	if err != nil {
		return err
	}
	defer e.backend.discard(ctx, spare)
	binding, err := e.backend.bind(ctx, spare.name, workspace)
	if err != nil {
		return err
	}
	if err := e.claim(ctx, spare.guest, binding.Env); err != nil {
		return err
	}
	return use(spare.guest, binding)
}

// storeFrom leaves out an optional bundle and patch for which the team's quota or the disk has no room.
func (e *exporter) storeFrom(ctx context.Context, guest *guestclient.Client, request gitwork.Request, optional bool) (*api.Work, gitwork.Summary, error) {
	limit := 2*e.spec.Request.Disk + 4*api.GiB
	bundle, patch := e.storage.blobs.Write(e.spec.ID, blob.Bundle, limit), e.storage.blobs.Write(e.spec.ID, blob.Patch, limit)
	defer bundle.Abandon()
	defer patch.Abandon()
	sink, room := gitwork.Sink{Bundle: bundle, Patch: patch}, &spareRoom{left: e.spec.storageLeft()}
	if e.storage.floor.isReached() {
		room.left = min(room.left, api.MiB)
	}
	if optional {
		sink = gitwork.Sink{Bundle: room.writer(bundle), Patch: room.writer(patch)}
	}
	summary, err := export(ctx, guest, request, sink)
	if err != nil {
		return nil, summary, err
	}
	work := &api.Work{Changed: summary.Changed, Commit: summary.Commit, Omissions: summary.Omissions}
	if !summary.Changed {
		return work, summary, nil
	}
	if room.exceeded {
		// Those of an earlier generation must not pass for these.
		return work, summary, e.storage.blobs.RemoveKinds(e.spec.ID, blob.Bundle, blob.Patch)
	}
	work.Bytes, work.BundleSHA256, work.PatchSHA256 = bundle.Size()+patch.Size(), bundle.Checksum(), patch.Checksum()
	return work, summary, errors.Join(bundle.Commit(), patch.Commit())
}

// push notes its outcome in work. It never fails the sandbox, whose files are safe by now.
func (e *exporter) push(ctx context.Context, work *api.Work, holder *control.BranchHolder, succeeded bool) error {
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	push := gitcache.Push{Base: e.record.get().Commit, Branch: e.spec.Request.Branch}
	if work.Changed {
		push.Bundle = e.storage.blobs.Path(e.spec.ID, blob.Bundle)
	}
	if holder != nil {
		push.Holder, push.Held, push.Replace = holder.ID, holder.Commit, holder.Yields && succeeded
	}
	source, err := e.secrets.repoSource()
	switch {
	case work.Error != "":
		err = errors.New(work.Error)
	case work.Changed && len(work.Mixed) > 0:
		err = fmt.Errorf("the agent's changes to %q cannot be told from your uncommitted ones, which are never pushed", work.Mixed)
	case err == nil:
		work.HoldsBranch, err = e.storage.repos.Push(ctx, source, push)
	}
	if work.Pushed, work.PushError = err == nil, ""; err != nil {
		work.PushError = boundedError(err).Message
	}
	return err
}
