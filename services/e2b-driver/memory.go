package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// memoryRef is what the node stores in place of a sandbox's memory, which never leaves E2B.
type memoryRef struct {
	Version int `json:"version"`
	// Snapshot is E2B's id, and Key what the guest in it answers to.
	Snapshot string         `json:"snapshot,omitempty"`
	Key      []byte         `json:"key,omitempty"`
	Binding  driver.Binding `json:"binding"`
	Usage    int64          `json:"usage,omitempty"`
}

const memoryRefVersion = 1

type savedMemoryRef struct{ *bytes.Reader }

func (savedMemoryRef) Close() error { return nil }

func (t memoryRef) saved() savedMemoryRef {
	t.Version = memoryRefVersion
	encoded, _ := json.Marshal(t)
	return savedMemoryRef{bytes.NewReader(encoded)}
}

func (d *e2b) memoryNote(shape driver.Shape) string {
	cpus, mebibytes := sizeOf(shape.Resources)
	return fmt.Sprintf("%d CPUs and %d MiB at %s", cpus, mebibytes, cmp.Or(d.APIURL, d.Domain))
}

func (d *e2b) DescribeMemory(_ context.Context, name string) (driver.MemoryNeeds, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.MemoryNeeds{}, err
	}
	return driver.MemoryNeeds{Note: d.memoryNote(in.copyState().Shape)}, nil
}

func (d *e2b) CheckMemory(note string, shape driver.Shape, _ driver.Workspace) error {
	switch wanted := d.memoryNote(shape); {
	case !d.Memory:
		return errors.New("this node has --e2b-memory off")
	case note != wanted:
		return fmt.Errorf("it has %s, and this sandbox would have %s", note, wanted)
	}
	return nil
}

func (d *e2b) SaveMemory(ctx context.Context, name, id string) (saved driver.SavedMemory, err error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	err = in.withPauseLock(ctx, func(stored state) error {
		// Until E2B has answered, it is known only by the name.
		own := "godel-" + d.id + "-" + id
		if err := durable.WriteFile(d.path(snapshotsDir, id), []byte(own)); err != nil {
			return err
		}
		// E2B pauses the sandbox meanwhile, which no connection outlasts.
		defer in.guest.Close()
		taken, err := d.cloud.Snapshot(ctx, stored.Sandbox.SandboxID, own)
		if err != nil {
			return err
		}
		saved = memoryRef{Snapshot: taken, Key: stored.Key, Binding: stored.Binding, Usage: stored.Layout.Usage}.saved()
		return durable.WriteFile(d.path(snapshotsDir, id), []byte(taken))
	})
	return saved, err
}

func (d *e2b) ForgetMemory(ctx context.Context, id string) error {
	taken, err := os.ReadFile(d.path(snapshotsDir, id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if err := d.cloud.RemoveTemplate(ctx, string(taken)); err != nil {
		return err
	}
	return os.Remove(d.path(snapshotsDir, id))
}

func readMemoryRef(ctx context.Context, memory driver.Memory) (held memoryRef, err error) {
	opened, err := memory.Open(ctx)
	if err != nil {
		return held, err
	}
	defer opened.Close()
	if err := json.NewDecoder(opened).Decode(&held); err != nil || held.Version != memoryRefVersion {
		return held, api.MemoryCannotRun(memory.ID, "it is damaged, or from a newer Godel")
	}
	return held, nil
}

func (d *e2b) CreateFromMemory(ctx context.Context, name string, key []byte, shape driver.Shape, workspace driver.Workspace, memory driver.Memory) (driver.Binding, error) {
	held, err := readMemoryRef(ctx, memory)
	if err != nil {
		return driver.Binding{}, err
	}
	layout, err := remote.LayoutOfCopy(ctx, workspace, held.Usage)
	if err != nil {
		return driver.Binding{}, err
	}
	layout.Owned = shape.Image && shape.User == 0
	in, err := d.open(name, key, shape)
	if err == nil {
		err = d.start(ctx, in, held.Snapshot)
	}
	switch {
	case api.HasCode(err, api.CodeNotFound):
		err = api.MemoryCannotRun(memory.ID, "E2B no longer has it")
	case err == nil && d.hasNoGuest(ctx, in):
		err = api.MemoryCannotRun(memory.ID, "the server has kept no processes in it, so give this node --e2b-memory=false")
	case err == nil:
		// The copy must not answer to the key of its original.
		original := d.guestOf(in, held.Key)
		defer original.Close()
		err = original.Rekey(ctx, key)
	}
	if err != nil {
		return driver.Binding{}, err
	}
	return held.Binding, d.bound(in, layout, held.Binding)
}

// Sleep notes first that the sandbox is to be paused, so that a driver which dies midway leaves it so.
func (d *e2b) Sleep(ctx context.Context, name string, keep func(io.WriterTo) error) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if err = in.store(func(s *state) { s.Asleep = true }); err == nil {
		err = keep(memoryRef{}.saved())
	}
	if err != nil {
		return errors.Join(err, in.store(func(s *state) { s.Asleep = false }))
	}
	in.guest.Close()
	// If this fails, the end of the lease does it.
	_ = d.renew(ctx, in)
	return nil
}

func (d *e2b) Wake(ctx context.Context, name string, _ io.Reader, spent func() error) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	return in.withPauseLock(ctx, func(stored state) error {
		err := d.connect(ctx, in, time.Time{})
		gone := api.HasCode(err, api.CodeNotFound)
		if err != nil && !gone {
			return err
		}
		storeErr := in.store(func(s *state) { s.Asleep, s.Gone = false, gone || stored.Gone })
		// The saved memory is out of date even if that could not be stored.
		spentErr := spent()
		return cmp.Or(storeErr, spentErr)
	})
}
