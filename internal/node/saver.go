package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	saveTimeout = 15 * time.Minute
	pushTimeout = 10 * time.Minute
)

// saver turns a sandbox's work into a git bundle and a patch. Git always runs in a guest, since nothing
// that a sandbox wrote may run on the host.
type saver struct {
	spec    *spec
	backend *backend
	storage *storage
	record  *recordFile
	guest   *guestConn
	secrets *secrets
}

// save stores the work of a sandbox whose commands have ended. It returns nil if the files are gone.
func (s *saver) save(ctx context.Context) (*api.Work, error) {
	work, err := s.trySave(ctx)
	if err == nil {
		return work, nil
	}
	if status, inspectErr := s.backend.driver.Inspect(ctx, s.record.get().Instance); inspectErr == nil && status.Gone {
		return nil, nil
	}
	return nil, err
}

// trySave uses the sandbox's own guest if it can, and else a new one on the same files.
func (s *saver) trySave(ctx context.Context) (*api.Work, error) {
	stored, guest := s.record.get(), s.guest.current()
	if !isConnected(guest) {
		if err := s.backend.driver.Kill(ctx, stored.Instance); err != nil {
			return nil, err
		}
	}
	switch status, err := s.backend.driver.Inspect(ctx, stored.Instance); {
	case err != nil:
	case status.Untouched:
		return savedWork(gitwork.Summary{Commit: stored.Commit}), nil
	case status.Gone:
		return nil, nil
	}
	release, err := s.storage.saving.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	if isConnected(guest) {
		work, err := s.saveFrom(ctx, guest)
		if err == nil || ctx.Err() != nil {
			return work, err
		}
		s.spec.logger().Warn("saving failed; trying again with a new guest", "error", err)
	}
	if guest, err = s.revive(ctx, stored); err != nil {
		return nil, err
	}
	return s.saveFrom(ctx, guest)
}

func (s *saver) revive(ctx context.Context, stored record) (*guestclient.Client, error) {
	if err := s.backend.driver.Kill(ctx, stored.Instance); err != nil {
		return nil, err
	}
	if err := s.storage.refetch(ctx, s.spec, stored.Layers); err != nil {
		return nil, err
	}
	if err := s.backend.driver.Revive(ctx, stored.Instance, stored.Key); err != nil {
		return nil, err
	}
	guest, err := s.backend.connect(ctx, stored.Instance, stored.Key)
	if err != nil {
		return nil, err
	}
	s.guest.set(guest)
	// Only the template's environment: the spawn's may be what kept git from running.
	return guest, guest.Claim(ctx, guestclient.Identity{SandboxID: s.spec.ID, Env: stored.Env})
}

func (s *saver) saveFrom(ctx context.Context, guest *guestclient.Client) (*api.Work, error) {
	ctx, cancel := context.WithTimeout(ctx, saveTimeout)
	defer cancel()
	limit := 2*s.spec.Request.Disk + 4*api.GiB
	bundle, patch := s.storage.blobs.Write(s.spec.ID, blob.Bundle, limit), s.storage.blobs.Write(s.spec.ID, blob.Patch, limit)
	defer bundle.Abandon()
	defer patch.Abandon()
	summary, err := s.export(ctx, guest, bundle, patch)
	if err != nil {
		return nil, err
	}
	if summary.Changed {
		if err := errors.Join(bundle.Commit(), patch.Commit()); err != nil {
			return nil, err
		}
	}
	work := savedWork(summary)
	work.Bytes = bundle.Size() + patch.Size()
	return work, nil
}

func savedWork(summary gitwork.Summary) *api.Work {
	return &api.Work{Changed: summary.Changed, Commit: summary.Commit, KeptUntil: time.Now().UTC().Add(api.Retention)}
}

// push notes its outcome in work. It never fails the sandbox: the work is safe in the blob store by now.
func (s *saver) push(ctx context.Context, work *api.Work) {
	ctx, cancel := context.WithTimeout(ctx, pushTimeout)
	defer cancel()
	var bundle string
	if work.Changed {
		bundle = s.storage.blobs.Path(s.spec.ID, blob.Bundle)
	}
	source, err := s.secrets.repoSource()
	if err == nil {
		err = s.storage.repos.Push(ctx, source, s.record.get().Commit, s.spec.Request.Branch, bundle)
	}
	if work.Pushed = err == nil; err != nil {
		work.PushError = boundedError(err).Message
	}
}

// exportLive writes the work of a sandbox that goes on running. Either writer may be nil.
func (s *saver) exportLive(ctx context.Context, own *guestclient.Client, bundle, patch io.Writer) error {
	if sidecar, ok := s.backend.driver.(driver.Sidecar); ok {
		return s.exportFromSidecar(ctx, sidecar, bundle, patch)
	}
	if companion, ok := s.backend.driver.(driver.Companion); ok && s.spec.needsCompanion() {
		return s.exportFromCompanion(ctx, companion, bundle, patch)
	}
	_, err := s.export(ctx, own, bundle, patch)
	return err
}

func (s *saver) exportFromSidecar(ctx context.Context, backend driver.Sidecar, bundle, patch io.Writer) error {
	stored := s.record.get()
	conn, err := backend.DialSidecar(ctx, stored.Instance)
	if err != nil {
		return err
	}
	guest, err := guestclient.New(ctx, conn, stored.Key)
	if err != nil {
		return err
	}
	defer guest.Close()
	return s.claimAndExport(ctx, guest, stored.Env, bundle, patch)
}

func (s *saver) exportFromCompanion(ctx context.Context, backend driver.Companion, bundle, patch io.Writer) error {
	request, size := &s.spec.Request, s.backend.Capabilities.DefaultResources()
	size.Memory, size.Disk = max(size.Memory, request.Memory), max(size.Disk, request.Disk)
	companion, err := s.backend.create(ctx, driver.Shape{Isolation: request.Isolation, Resources: size})
	if err != nil {
		return err
	}
	defer s.backend.discard(ctx, companion)
	binding, err := backend.BindBeside(ctx, companion.name, s.record.get().Instance)
	if err != nil {
		return err
	}
	// BindBeside may have replaced the guest.
	_ = companion.guest.Close()
	guest, err := s.backend.connect(ctx, companion.name, companion.key)
	if err != nil {
		return err
	}
	defer guest.Close()
	return s.claimAndExport(ctx, guest, binding.Env, bundle, patch)
}

func (s *saver) claimAndExport(ctx context.Context, guest *guestclient.Client, env map[string]string, bundle, patch io.Writer) error {
	if err := guest.Claim(ctx, guestclient.Identity{SandboxID: s.spec.ID, Env: env}); err != nil {
		return err
	}
	_, err := s.export(ctx, guest, bundle, patch)
	return err
}

// export runs git in a guest. Either writer may be nil.
func (s *saver) export(ctx context.Context, guest *guestclient.Client, bundle, patch io.Writer) (gitwork.Summary, error) {
	stored := s.record.get()
	request := gitwork.Request{Base: stored.Commit, Store: stored.Store, Bundle: bundle != nil, Patch: patch != nil}
	output, err := guest.Tool(ctx, append([]string{"work"}, request.Args()...))
	if err != nil {
		return gitwork.Summary{}, err
	}
	defer output.Close()
	stdout := &toolOutput{output: output}
	summary, err := gitwork.Read(stdout, cmp.Or(bundle, io.Discard), cmp.Or(patch, io.Discard))
	if complaint := strings.TrimSpace(stdout.stderr.String()); err != nil && complaint != "" {
		err = fmt.Errorf("git, in the sandbox: %s", complaint)
	}
	return summary, err
}

// toolOutput reads a tool's stdout and keeps the start of its stderr.
type toolOutput struct {
	output *guestclient.Output
	unread []byte
	stderr bytes.Buffer
}

func (t *toolOutput) Read(into []byte) (int, error) {
	for len(t.unread) == 0 {
		kind, data, err := t.output.Next()
		switch {
		case err != nil:
			return 0, err
		case kind == frame.Stdout:
			t.unread = data
		default:
			t.stderr.Write(data[:min(len(data), 2000-t.stderr.Len())])
		}
	}
	read := copy(into, t.unread)
	t.unread = t.unread[read:]
	return read, nil
}
