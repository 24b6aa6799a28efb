package node

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"

	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// memoryNote is the manifest's note of that name, in a snapshot that holds memory.
type memoryNote struct {
	Backend string `json:"backend"`
	Driver  string `json:"driver"`
	// Secrets are those whose values the memory may have.
	Secrets []givenSecret `json:"secrets,omitempty"`
}

const (
	memoryNoteName = "memory.v1"
	// neededPrefix starts the paths of the trees that hold MemoryNeeds.Folders.
	neededPrefix = snapstore.MemoryTree + "/"
)

// addMemory extends a capture. Call done when that is over.
func (s *snapshotter) addMemory(ctx context.Context, keeper driver.MemoryKeeper, capture *snapstore.Capture) (done func(), err error) {
	stored := s.record.get()
	needs, err := keeper.DescribeMemory(ctx, stored.Instance)
	if err != nil {
		return nil, err
	}
	key, err := s.storage.vault.MemoryKey(s.spec.Team)
	if err != nil {
		return nil, err
	}
	note, _ := json.Marshal(memoryNote{s.backend.Backend, needs.Note, stored.secretsInside()})
	capture.Notes[memoryNoteName] = string(note)
	for _, dir := range needs.Folders {
		capture.Folders = append(capture.Folders, snapstore.Folder{Path: neededPrefix + filepath.Base(dir), Lower: []string{dir}})
	}
	captured, err := s.heldMemory.add(s.spec.Team, capture.ID)
	if err != nil {
		return nil, err
	}
	var saved driver.SavedMemory
	capture.Hold = func(ctx context.Context) (func(), error) {
		release, err := s.freezer.freezeForSnapshot(ctx)
		if err != nil {
			return nil, err
		}
		if saved, err = keeper.SaveMemory(ctx, stored.Instance, capture.ID); err != nil {
			release()
			return nil, err
		}
		return release, nil
	}
	capture.Memory = func(to io.Writer) error { return vault.SealStream(to, key, saved) }
	return func() {
		captured()
		if saved != nil {
			_ = saved.Close()
		}
	}, nil
}

// checkMemory says why a sandbox cannot go on from the snapshot's memory on a backend, or returns nil.
func (o origin) checkMemory(on *backend, sandbox *spec) error {
	keeper, ok := on.driver.(driver.MemoryKeeper)
	if !ok || o.memory.Backend != on.Backend {
		return api.MemoryCannotRun(o.id, fmt.Sprintf("it is from the %s backend, and this is %s", o.memory.Backend, on.Backend))
	}
	if err := keeper.CheckMemory(o.memory.Driver, o.shape(sandbox.Request.Isolation, sandbox.Request.Resources), sandbox.bareWorkspace()); err != nil {
		return api.MemoryCannotRun(o.id, err.Error())
	}
	return nil
}

// takeMemory returns the memory to start from, and leaves the trees what lay below the saved files.
func (o origin) takeMemory() *driver.Memory {
	for path, tree := range o.trees {
		if path != driver.StoreMount {
			tree.layers = tree.layers[:max(len(tree.layers)-1, 0)]
		}
	}
	folder := func(ctx context.Context, path string) (string, error) {
		tree := o.memoryTrees[path]
		if tree == nil || len(tree.layers) != 1 {
			return "", fmt.Errorf("snapshot %s lacks %s", o.id, path)
		}
		layers, err := tree.Layers(ctx)
		if err != nil {
			return "", err
		}
		return layers[0], nil
	}
	return &driver.Memory{
		ID: o.id, Note: o.memory.Driver,
		Folder: func(ctx context.Context, name string) (string, error) { return folder(ctx, neededPrefix+name) },
		Open: func(ctx context.Context) (io.ReadCloser, error) {
			dir, err := folder(ctx, snapstore.MemoryTree)
			if err != nil {
				return nil, err
			}
			return o.storage.openMemory(o.team, filepath.Join(dir, snapstore.MemoryFile))
		},
	}
}
