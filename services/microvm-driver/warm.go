//go:build linux && amd64

package microvm

import (
	"context"
	"errors"
	"io"
	"os"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/erofs"
)

// Warm goes through a sandbox's start once, with an empty workspace. An emulator translates code when
// it first runs it, which is nine tenths of a clone's first command. On KVM the pages are faulted in.
func (d *microvm) Warm(ctx context.Context, name string) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	return d.warmUp(ctx, in, []string{"true"})
}

func (d *microvm) warmUp(ctx context.Context, in *instance, commands ...[]string) error {
	now := in.copyState()
	if err := writeStage(ctx, in.diskPath(vmwire.RescueDisk), now.Shape); err != nil {
		return err
	}
	bind := &vmwire.Bind{
		Rehearsal: true, Joined: true, Trees: []string{driver.StoreMount, api.Workspace}, GitConfig: "[user]\n",
		Branch: map[string][]byte{".git/HEAD": []byte("ref"), ".git/refs/heads/a/b": []byte("commit")},
	}
	if _, err := d.call(ctx, in, vmwire.Request{Operation: vmwire.OpBind, Bind: bind}); err != nil {
		return err
	}
	conn, err := d.Dial(ctx, in.name)
	if err != nil {
		return err
	}
	guest, err := guestclient.New(ctx, conn, now.Key)
	if err != nil {
		return err
	}
	defer guest.Close()
	err = guest.Claim(ctx, guestclient.Identity{SandboxID: guestwire.Rehearsal, Env: hostenv.TemplateEnv(nil), MaxFileSize: int64(now.Shape.Resources.Disk)})
	for _, command := range commands {
		err = errors.Join(err, runToEnd(ctx, guest, command))
	}
	if err != nil {
		return err
	}
	for _, operation := range []vmwire.Operation{vmwire.OpStatus, vmwire.OpUnbind, vmwire.OpSync} {
		if _, err := d.call(ctx, in, vmwire.Request{Operation: operation}); err != nil {
			return err
		}
	}
	return nil
}

// writeStage puts a disk with empty trees at the start of a placeholder.
func writeStage(ctx context.Context, path string, shape driver.Shape) error {
	account := hostenv.Account(shape)
	tree := erofs.NewTree(account.User, account.Group)
	tree.AddFolder(vmwire.PlaceOf(api.Workspace) + "/.git")
	tree.AddFolder(vmwire.PlaceOf(driver.StoreMount))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(tree.Write(ctx, file), file.Truncate(int64(vmwire.RescuePlaceholder)), file.Close())
}

// runToEnd does not mind the exit code, since a VM that waits for an image has no programs.
func runToEnd(ctx context.Context, guest *guestclient.Client, command []string) error {
	output, err := guest.Exec(ctx, api.Exec{Command: command})
	if err != nil {
		return err
	}
	defer output.Close()
	for err == nil {
		_, _, err = output.Next()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
