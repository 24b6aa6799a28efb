package gateway

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/gateway/internal/lease"
)

// work serves the bundle or the patch. Both are empty if nothing has changed.
func (g *gateway) work(kind blob.Kind) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		sandbox, err := g.sandbox(r, r.PathValue("sandbox"), hasStarted)
		if err != nil {
			return err
		}
		// Git can read one that is paused, if its node is there.
		if g.view.node(sandbox.Node).Silent {
			if sandbox, err = g.wake(r, sandbox); err != nil {
				return err
			}
		}
		return g.liveOrStored(w, r, sandbox, func(sandbox *api.Sandbox) error {
			if sandbox, err = g.awaitGit(r.Context(), sandbox); err != nil {
				return err
			}
			return g.storedWork(w, r, sandbox, kind)
		})
	}
}

// awaitGit waits for git's view of a sandbox's files, for as long as its node answers.
func (g *gateway) awaitGit(ctx context.Context, sandbox *api.Sandbox) (*api.Sandbox, error) {
	for !g.view.node(sandbox.Node).Silent {
		round, cancel := context.WithTimeout(ctx, time.Second)
		finished, err := g.view.await(round, sandbox.ID, hasFinished)
		if cancel(); !errors.Is(err, context.DeadlineExceeded) || ctx.Err() != nil {
			return finished, err
		}
	}
	return g.view.await(ctx, sandbox.ID, exists)
}

// storedWork derives git's view anew if the blob store does not have it whole.
func (g *gateway) storedWork(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, kind blob.Kind) error {
	var file *os.File
	missing := notKept(sandbox)
	switch work := sandbox.Work; {
	case sandbox.Unsaved():
		// The node stores git's view even if it cannot store the files.
		file, _ = g.blobs.Read(sandbox.ID, kind)
	case work == nil || work.Removed || work.Pending || work.Error != "":
	case !work.Changed:
		w.Header().Set(api.OmissionsHeader, work.Encode())
		return nil
	default:
		w.Header().Set(api.OmissionsHeader, work.Encode())
		file, missing = g.blobs.ReadChecked(sandbox.ID, kind, map[blob.Kind]string{blob.Bundle: work.BundleSHA256, blob.Patch: work.PatchSHA256}[kind])
	}
	if file == nil && g.hasFiles(sandbox) {
		return g.deriveAgain(w, r, sandbox)
	} else if file == nil {
		return missing
	}
	defer file.Close()
	if info, err := file.Stat(); err == nil {
		w.Header().Set("Content-Length", strconv.FormatInt(info.Size(), 10))
	}
	_, err := io.Copy(httpapi.Download(w), file)
	return err
}

func (g *gateway) hasFiles(sandbox *api.Sandbox) bool {
	return read(g.view, func(k known) bool { return k.Catalog.Snapshots[sandbox.Snapshot].State == api.Ready })
}

// notKept says why there is nothing to be had of an ended sandbox.
func notKept(sandbox *api.Sandbox) error {
	switch {
	case sandbox.Work != nil && sandbox.Work.Removed:
		return api.Errorf(api.CodeNotFound, "the files of %s have expired, or were discarded", sandbox.ID)
	case sandbox.Error != nil:
		return notRunning(sandbox)
	}
	return api.Errorf(api.CodeNotRunning, "sandbox %s is %s (%s), and its files are not kept", sandbox.ID, sandbox.State, sandbox.Reason)
}

// deriveAgain passes the call to a sandbox of the caller's that starts from the files, and lasts as long as the call.
func (g *gateway) deriveAgain(w http.ResponseWriter, r *http.Request, ended *api.Sandbox) error {
	own := withoutKey(r)
	spawn, err := api.Marshal(api.Spawn{
		From: ended.Snapshot, FilesOnly: true, Ephemeral: true, NoQueue: true, Allow: []string{}, Isolation: ended.Isolation,
		TTL: lease.TTL, Label: map[string]string{"reads": ended.ID},
	})
	if err != nil {
		return err
	}
	queued, err := ask(g, own, ended.Team, events.SpawnRequest, "", spawn)
	if err != nil {
		fault := api.AsError(err)
		return api.Errorf(fault.Code, "git needs a sandbox to read the files of %s, which `godel cp` can copy without one: %s", ended.ID, fault.Message)
	}
	defer func() {
		// If this fails, its TTL ends it.
		_, _ = ask(g, own.WithContext(context.WithoutCancel(r.Context())), ended.Team, events.StopRequest, queued.Subject, []byte(`{"grace":"0s"}`))
	}()
	defer lease.Keep(r.Context(), func(ctx context.Context) {
		renewal, _ := api.Marshal(api.ChangeTTL{TTL: lease.TTL})
		_, _ = ask(g, withoutKey(r).WithContext(ctx), ended.Team, events.TTLRequest, queued.Subject, renewal)
	})()
	reader, err := g.view.await(r.Context(), queued.Subject, isSettled)
	if err != nil {
		return err
	}
	if hasEnded(reader) {
		return notRunning(reader)
	}
	own.URL.Path, own.URL.RawPath = path.Join("/v1/sandboxes", reader.ID, path.Base(r.URL.Path)), ""
	return g.forward(w, own, reader)
}

// savedFiles serves a file or a tree from an ended sandbox's snapshot.
func (g *gateway) savedFiles(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox) error {
	given := r.URL.Query().Get("path")
	if given == "" || len(given) > api.MaxPathSize {
		return api.Invalidf("path", "give a path inside the sandbox, of at most %d bytes", api.MaxPathSize)
	}
	if !g.hasFiles(sandbox) {
		return notKept(sandbox)
	}
	files, err := g.snapshots.Files(r.Context(), sandbox.Team, sandbox.Snapshot)
	if err != nil {
		return err
	}
	if sandbox.User != "" {
		files.Links = map[string]string{"/home/" + sandbox.User: driver.HomePath, "/root": driver.HomePath}
	}
	name := given
	if !strings.HasPrefix(name, "/") {
		name = api.Workspace + "/" + name
	}
	if r.PathValue("operation") == "file" {
		return files.ReadFile(r.Context(), name, httpapi.Download(w))
	}
	return files.Pack(r.Context(), name, tarcopy.TopName(given), httpapi.Download(w))
}

func (g *gateway) markPulled(w http.ResponseWriter, r *http.Request) error {
	sandbox, err := g.sandbox(r, r.PathValue("sandbox"), exists)
	if err != nil {
		return err
	}
	if sandbox.Unpulled() {
		if _, err := ask(g, r, sandbox.Team, events.PulledRequest, sandbox.ID, nil); err != nil {
			return err
		}
	}
	return g.respond(w, r, sandbox.ID, "none")
}

// discard deletes what is kept of an ended sandbox.
func (g *gateway) discard(w http.ResponseWriter, r *http.Request, id string) error {
	sandbox, err := g.view.await(r.Context(), id, hasFinished)
	if err != nil {
		return err
	}
	_, err = ask(g, r, sandbox.Team, events.StopRequest, id, []byte(`{"discard":true}`))
	// The scheduler forgets a sandbox without changes after a day, and has only its snapshot.
	if api.HasCode(err, api.CodeNotFound) && !sandbox.Unpulled() {
		if err = nil; g.hasFiles(sandbox) {
			name, _ := api.Marshal(api.Named{Name: sandbox.Snapshot})
			_, err = ask(g, withoutKey(r), sandbox.Team, events.RemoveSnapshotRequest, "", name)
		}
	}
	if err != nil {
		return err
	}
	if err := g.blobs.Remove(id); err != nil {
		slog.Warn("a discarded sandbox's blobs were not removed", "sandbox", id, "error", err)
	}
	return g.respond(w, r, id, "none")
}

// pruneBlobs removes those of sandboxes that are no longer kept. Any gateway may do so at any time.
func (g *gateway) pruneBlobs(ctx context.Context) error {
	for ticks := time.Tick(5 * time.Minute); ; {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks:
		}
		err := g.view.CatchUp(ctx)
		if err == nil {
			err = g.blobs.Prune(func(id string, written time.Time) bool {
				return keepsBlobs(read(g.view, func(k known) *api.Sandbox { return k.Sandboxes[id] }), written, time.Now())
			})
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("the blob store was not pruned", "error", err)
		}
	}
}

// keepsBlobs goes by their age if the log does not have the sandbox, as after a backup was restored.
func keepsBlobs(sandbox *api.Sandbox, written, now time.Time) bool {
	if sandbox == nil {
		return now.Sub(written) < api.Retention
	}
	return !isPastRetention(sandbox, now)
}
