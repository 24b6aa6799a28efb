package node

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/driver"
)

// exporter turns a sandbox's work into a git bundle and a patch. Git always runs in a guest, since nothing
// that a sandbox wrote may run on the host.
type exporter struct {
	spec    *spec
	backend *backend
	storage *storage
	record  *recordFile
	guest   *guestConn
	secrets *secrets

	// uncommitted has the paths that the caller had changed when the sandbox began, and their folders, if
	// this process started it.
	uncommitted map[string]bool
	began       time.Time
}

func (e *exporter) request() gitwork.Request {
	stored := e.record.get()
	return gitwork.Request{Base: stored.Commit, Store: stored.Store, Uncommitted: stored.Uncommitted, Copied: stored.Copied}
}

// exportLive writes the work of a sandbox that goes on running.
func (e *exporter) exportLive(ctx context.Context, own *guestclient.Client, to gitwork.Sink) error {
	if sidecar, ok := e.backend.driver.(driver.Sidecar); ok {
		return e.exportFromSidecar(ctx, sidecar, to)
	}
	if companion, ok := e.backend.driver.(driver.Companion); ok && e.spec.needsCompanion() {
		return e.exportFromCompanion(ctx, companion, to)
	}
	_, err := export(ctx, own, e.request(), to)
	return err
}

func (e *exporter) exportFromSidecar(ctx context.Context, backend driver.Sidecar, to gitwork.Sink) error {
	stored := e.record.get()
	conn, err := backend.DialSidecar(ctx, stored.Instance)
	if err != nil {
		return err
	}
	guest, err := guestclient.New(ctx, conn, stored.Key)
	if err != nil {
		return err
	}
	defer guest.Close()
	return e.claimAndExport(ctx, guest, stored.Env, to)
}

func (e *exporter) exportFromCompanion(ctx context.Context, backend driver.Companion, to gitwork.Sink) error {
	companion, err := e.createSpare(ctx)
	if err != nil {
		return err
	}
	defer e.backend.discard(ctx, companion)
	binding, err := backend.BindBeside(ctx, companion.name, e.record.get().Instance)
	if err != nil {
		return err
	}
	// BindBeside may have replaced the guest.
	_ = companion.guest.Close()
	guest, err := e.backend.connect(ctx, companion.name, companion.key)
	if err != nil {
		return err
	}
	defer guest.Close()
	return e.claimAndExport(ctx, guest, binding.Env, to)
}

// createSpare makes an instance on the default template, with room for git.
func (e *exporter) createSpare(ctx context.Context) (*instance, error) {
	request, size := &e.spec.Request, e.backend.Capabilities.DefaultResources()
	size.Memory, size.Disk = max(size.Memory, request.Memory), max(size.Disk, request.Disk)
	return e.backend.createFor(ctx, e.spec.Team, driver.Shape{Isolation: request.Isolation, Resources: size, Fixtures: e.backend.fixtures(e.spec.Team, nil, nil)})
}

func (e *exporter) claim(ctx context.Context, guest *guestclient.Client, env map[string]string) error {
	return guest.Claim(ctx, guestclient.Identity{SandboxID: e.spec.ID, Env: env})
}

// claimAndExport is for a guest that does not have the sandbox's limits.
func (e *exporter) claimAndExport(ctx context.Context, guest *guestclient.Client, env map[string]string, to gitwork.Sink) error {
	if err := e.claim(ctx, guest, env); err != nil {
		return err
	}
	request := e.request()
	request.Rescue = true
	_, err := export(ctx, guest, request, to)
	return err
}

// export runs git in a guest.
func export(ctx context.Context, guest *guestclient.Client, request gitwork.Request, to gitwork.Sink) (gitwork.Summary, error) {
	request.Bundle, request.Patch = to.Bundle != nil, to.Patch != nil
	output, err := guest.Tool(ctx, append([]string{"work"}, request.Args()...))
	if err != nil {
		return gitwork.Summary{}, err
	}
	defer output.Close()
	stdout := &toolOutput{output: output}
	summary, err := gitwork.Read(stdout, to)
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
