package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

// checkMounts refuses to show the host's copy of a work tree beside the sandbox's own. An editable install, or a
// path in a setting, would lead there, and tests would pass on code that the sandbox has since broken.
func checkMounts(mounts []string, workTree string) error {
	if len(mounts) == 0 || workTree == "" {
		return nil
	}
	workTree, err := filepath.EvalSymlinks(workTree)
	for _, mount := range mounts {
		written, inside := api.SplitMount(mount)
		host, _ := filepath.EvalSymlinks(written)
		if host == workTree || (host != "" && inside == written && strings.HasPrefix(workTree, strings.TrimSuffix(host, "/")+"/")) {
			return api.Invalidf("mount", "%.200s holds the repository itself, so tests could run against the host's code and not the sandbox's. "+
				"Install dependencies with the setup of a godel.yaml (`godel init` writes one), bring ignored files with --copy, or mount only other folders", written)
		}
	}
	return err
}

// What follows goes through the guest, where a link in the repository can only lead into the sandbox.

// copyUncommitted brings the caller's uncommitted changes, if they are wanted.
func (s *starter) copyUncommitted(ctx context.Context, guest *guestclient.Client) error {
	if s.changes == nil {
		return nil
	}
	changes, err := s.changes()
	if err != nil || len(changes.Changed)+len(changes.Deleted) == 0 {
		return err
	}
	if s.buildsEnvironment() {
		s.draft.Changed = stampChanges(changes)
	}
	var copying errgroup.Group
	renewed := gitwork.Renewed{Names: s.backdatedChanges(changes), At: time.Now()}
	copying.Go(func() error { return applyChanges(ctx, guest, changes, renewed) })
	if s.draft.Uncommitted = s.Request.WorkTree; s.draft.Uncommitted {
		s.noteWritten(slices.Concat(changes.Changed, changes.Deleted))
		copying.Go(func() error { return recordChanges(ctx, guest, changes, renewed) })
	}
	if err := copying.Wait(); err != nil {
		return fmt.Errorf("copying the uncommitted changes, which `--ref HEAD` leaves out: %w", err)
	}
	return nil
}

// noteWritten tells the exporter of files that the start has written, so that it does not take them for work.
func (s *starter) noteWritten(names []string) {
	if s.exporter.began = time.Now(); s.exporter.uncommitted == nil {
		s.exporter.uncommitted = map[string]bool{}
	}
	for _, name := range names {
		for ; name != "."; name = path.Dir(name) {
			s.exporter.uncommitted[name] = true
		}
	}
}

// applyChanges makes the workspace a copy of the caller's work tree.
func applyChanges(ctx context.Context, guest *guestclient.Client, changes gitcache.Changes, renewed gitwork.Renewed) error {
	if len(changes.Deleted) > 0 {
		if err := guest.Remove(ctx, changes.Deleted); err != nil {
			return err
		}
	}
	if err := copyFiles(ctx, guest, changes.Root, changes.Changed, api.Workspace, time.Time{}); err != nil {
		return err
	}
	return copyFiles(ctx, guest, changes.Root, renewed.Names, api.Workspace, renewed.At)
}

// recordChanges notes in the workspace that the changes are the caller's, and not the agent's.
func recordChanges(ctx context.Context, guest *guestclient.Client, changes gitcache.Changes, renewed gitwork.Renewed) error {
	list, copies := gitwork.DescribeUncommitted(changes.Root, changes.Changed, changes.Deleted, renewed)
	if err := guest.WriteFile(ctx, gitwork.UncommittedList, 0, strings.NewReader(list)); err != nil {
		return err
	}
	return copyFiles(ctx, guest, changes.Root, copies, gitwork.UncommittedCopies, time.Time{})
}

// copyFiles gives the files that modification time, unless it is zero.
func copyFiles(ctx context.Context, guest *guestclient.Client, root string, names []string, to string, modified time.Time) error {
	if len(names) == 0 {
		return nil
	}
	archive, packing := io.Pipe()
	go func() { packing.CloseWithError(tarcopy.PackFiles(packing, root, names, modified)) }()
	return errors.Join(guest.WriteTree(ctx, to, archive), archive.Close())
}

// switchBranch does what `git checkout -B` would, without git, which an image may lack. It leaves alone
// a workspace that has no HEAD.
func switchBranch(ctx context.Context, guest *guestclient.Client, branch string) error {
	read := func(name string) string {
		content := &boundedBuffer{room: 64 << 20}
		_ = guest.ReadFile(ctx, ".git/"+name, content)
		return strings.TrimSpace(content.text.String())
	}
	commit := read("HEAD")
	if commit == "" {
		return ctx.Err()
	}
	if ref, isSymbolic := strings.CutPrefix(commit, "ref: "); isSymbolic {
		if commit = read(ref); commit == "" {
			before, _, isPacked := strings.Cut(read("packed-refs")+"\n", " "+ref+"\n")
			if isPacked {
				commit = before[strings.LastIndexByte(before, '\n')+1:]
			}
		}
	}
	if git.IsID(commit) {
		if err := guest.WriteFile(ctx, ".git/refs/heads/"+branch, 0, strings.NewReader(commit+"\n")); err != nil {
			return api.FieldErrorf(api.CodeConflict, "branch", "%q clashes with a branch in the snapshot: %v", branch, err)
		}
	}
	return guest.WriteFile(ctx, ".git/HEAD", 0, strings.NewReader("ref: refs/heads/"+branch+"\n"))
}

// boundedBuffer takes what a guest sends.
type boundedBuffer struct {
	text bytes.Buffer
	room int
}

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.room -= len(data); b.room < 0 {
		return 0, io.ErrShortBuffer
	}
	return b.text.Write(data)
}
