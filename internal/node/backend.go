package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/driver"
)

// backend is a driver with what the node adds to it: instances get names and keys, are connected to,
// and are created a few at a time.
type backend struct {
	driver.Description
	driver driver.Driver
	// creating bounds the work that a burst of sandboxes would otherwise all do at once.
	creating *slots
	// teams is nil unless the driver is a TeamKeeper.
	teams *teamSync
	// recordDir has the drafts of records.
	recordDir string
	// onDestroy drops what the node has cached about an instance.
	onDestroy func(name string)
}

// instance is a connected guest that belongs to no sandbox yet.
type instance struct {
	name  string
	key   []byte
	guest *guestclient.Client
}

func newBackend(opened driver.Driver, recordDir string, onDestroy func(name string)) *backend {
	b := &backend{Description: opened.Describe(), driver: opened, recordDir: recordDir, onDestroy: onDestroy}
	b.creating = newSlots(cmp.Or(b.Concurrency, 2*runtime.NumCPU()))
	if keeper, ok := opened.(driver.TeamKeeper); ok {
		b.teams = newTeamSync(keeper, b.Backend)
	}
	return b
}

func (b *backend) runsVMs() bool { return b.Capabilities.Monitor != "" }

func (b *backend) createFor(ctx context.Context, team string, shape driver.Shape) (*instance, error) {
	return b.createUsing(ctx, team, func(name string, key []byte) error { return b.createShape(ctx, name, key, shape) })
}

// createWarm makes an instance for the pools, which share the slots as if they were one more team.
func (b *backend) createWarm(ctx context.Context, shape driver.Shape) (*instance, error) {
	return b.createUsing(ctx, "", func(name string, key []byte) error {
		if err := b.createShape(ctx, name, key, shape); err != nil {
			return err
		}
		if warmer, ok := b.driver.(driver.Warmer); ok {
			return warmer.Warm(ctx, name)
		}
		return nil
	})
}

func (b *backend) createShape(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	if shape.Fixtures == nil {
		shape.Fixtures = b.fixtures("", nil, nil)
	}
	if b.teams != nil {
		if err := b.teams.update(ctx, shape.Fixtures.Team); err != nil {
			return err
		}
	}
	return b.driver.Create(ctx, name, key, shape)
}

// createUsing leaves nothing behind if it fails.
func (b *backend) createUsing(ctx context.Context, team string, create func(name string, key []byte) error) (*instance, error) {
	release, err := b.creating.acquire(ctx, team)
	if err != nil {
		return nil, err
	}
	defer release()
	name, key := strings.ToLower(rand.Text()[:12]), []byte(rand.Text())
	if err := create(name, key); err != nil {
		b.destroy(ctx, name)
		return nil, err
	}
	guest, err := b.connect(ctx, name, key)
	if err != nil {
		b.destroy(ctx, name)
		return nil, err
	}
	return &instance{name: name, key: key, guest: guest}, nil
}

func (b *backend) connect(ctx context.Context, name string, key []byte) (*guestclient.Client, error) {
	conn, err := b.driver.Dial(ctx, name)
	if err != nil {
		return nil, err
	}
	guest, err := guestclient.New(ctx, conn, key)
	if err != nil {
		return nil, err
	}
	guest.Machine = machine{b.driver, name}
	return guest, nil
}

// destroy goes on after ctx has ended. What it fails to remove, the next start finds and removes.
func (b *backend) destroy(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	b.onDestroy(name)
	if err := b.driver.Destroy(ctx, name); err != nil {
		slog.Error("an instance was not destroyed", "instance", name, "error", errors.Join(err, b.markWorkless(name)))
		// A driver may forget it, and sweep up the rest by itself.
		if left, err := b.driver.List(ctx); err != nil || slices.Contains(left, name) {
			return
		}
	}
	_ = os.Remove(draftPath(b.recordDir, name))
}

// markWorkless lets the next start destroy an instance that has a workspace and no record.
func (b *backend) markWorkless(name string) error {
	return os.WriteFile(draftPath(b.recordDir, name), nil, 0o600)
}

func (b *backend) bind(ctx context.Context, name string, workspace driver.Workspace) (driver.Binding, error) {
	if err := b.markWorkless(name); err != nil {
		return driver.Binding{}, err
	}
	// The files that a volume already has must not pass for growth.
	if len(workspace.Volumes) == 0 {
		diskspace.WritesTo(ctx, name, b.measureOf(name))
	} else {
		defer diskspace.WritesTo(ctx, name, b.measureOf(name))
	}
	return b.driver.Bind(ctx, name, workspace)
}

// measureOf finds nothing if the backend keeps its files elsewhere than on the node's disk.
func (b *backend) measureOf(name string) diskspace.Measure {
	return func() (taken diskspace.Amount, err error) {
		if meter, ok := b.driver.(driver.DiskMeter); ok {
			taken.Bytes, taken.Inodes, err = meter.DiskUse(name)
		}
		return taken, err
	}
}

func (b *backend) discard(ctx context.Context, unused *instance) {
	_ = unused.guest.Close()
	b.destroy(ctx, unused.name)
}

// fixtures returns nil for a driver that does not ask for them.
func (b *backend) fixtures(team string, root driver.Tree, rootImage *image) *driver.Fixtures {
	if !b.Fixtures {
		return nil
	}
	fixtures := &driver.Fixtures{}
	if b.teams != nil {
		fixtures.Team = team
	}
	if rootImage != nil {
		fixtures.Root, fixtures.Image, fixtures.Workdir = root, rootImage.Reference, rootImage.Workdir
	}
	return fixtures
}
