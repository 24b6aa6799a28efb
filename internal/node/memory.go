package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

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
func (s *sandbox) addMemory(ctx context.Context, keeper driver.MemoryKeeper, capture *snapstore.Capture) (done func(), err error) {
	stored := s.snapshot()
	needs, err := keeper.DescribeMemory(ctx, stored.Instance)
	if err != nil {
		return nil, err
	}
	key, err := s.host.vault.MemoryKey(s.order.Team)
	if err != nil {
		return nil, err
	}
	note, _ := json.Marshal(memoryNote{s.host.node.Backend, needs.Note, stored.secretsInside()})
	capture.Notes[memoryNoteName] = string(note)
	for _, dir := range needs.Folders {
		capture.Folders = append(capture.Folders, snapstore.Folder{Path: neededPrefix + filepath.Base(dir), Lower: []string{dir}})
	}
	captured, err := s.host.noteHeld(s.order.Team, capture.ID)
	if err != nil {
		return nil, err
	}
	var saved driver.SavedMemory
	capture.Hold = func(ctx context.Context) (func(), error) {
		release, err := s.holdForCapture(ctx)
		if err == nil {
			if saved, err = keeper.SaveMemory(ctx, stored.Instance, capture.ID); err != nil {
				release()
			}
		}
		return release, err
	}
	capture.Memory = func(to io.Writer) error { return vault.SealStream(to, key, saved) }
	return func() {
		if captured(); saved != nil {
			_ = saved.Close()
		}
	}, nil
}

// secretsInside are its own and those of the sandboxes whose memory it has.
func (r *record) secretsInside() (all []givenSecret) {
	for _, secret := range slices.Concat(r.Secrets, r.InheritedSecrets) {
		same := func(other givenSecret) bool { return other.Name == secret.Name && other.Version == secret.Version }
		if secret.Delivery != api.AsPlaceholder && !slices.ContainsFunc(all, same) {
			all = append(all, secret)
		}
	}
	return all
}

// checkMemory says why this sandbox cannot go on from a snapshot's memory, or returns nil.
func (s *sandbox) checkMemory(from origin) error {
	err := fmt.Errorf("it is from the %s backend, and this is %s", from.memory.Backend, s.host.node.Backend)
	if keeper, able := s.host.driver.(driver.MemoryKeeper); able && from.memory.Backend == s.host.node.Backend {
		err = keeper.CheckMemory(from.memory.Driver, from.shape(s.order.Request.Isolation, s.order.Request.Resources), s.bareWorkspace())
	}
	if err != nil {
		return api.MemoryCannotRun(from.id, err.Error())
	}
	return nil
}

// takeMemory returns the memory to start from, and leaves the trees what lay below the saved files.
func (o origin) takeMemory(h *host, team string) *driver.Memory {
	for path, tree := range o.trees {
		if path != driver.StoreMount {
			tree.layers = tree.layers[:len(tree.layers)-1]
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
			return h.openSealed(team, filepath.Join(dir, snapstore.MemoryFile))
		},
	}
}

func (h *host) openSealed(team, path string) (io.ReadCloser, error) {
	key, err := h.vault.MemoryKey(team)
	if err != nil {
		return nil, err
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	opened, err := vault.OpenStream(file, key)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the team's key does not open the memory: %w", err), file.Close())
	}
	return opened, nil
}

// claimMemory returns an instance whose processes go on from a snapshot, as this sandbox's.
func (s *sandbox) claimMemory(ctx context.Context, shape driver.Shape, workspace driver.Workspace, stored *record) (*instance, error) {
	var binding driver.Binding
	created, err := s.host.createBy(ctx, func(name string, key []byte) (err error) {
		binding, err = s.host.driver.(driver.MemoryKeeper).CreateFromMemory(ctx, name, key, shape, workspace, *s.memory)
		return err
	})
	if err != nil {
		return nil, err
	}
	if err = s.identify(ctx, created, workspace, binding, stored); err == nil {
		err = s.host.driver.Pause(ctx, created.name, false)
	}
	if err != nil {
		s.host.discard(ctx, created)
		return nil, err
	}
	return created, nil
}

// check fetches the memory, and finds out whether the team's key opens it.
func checkMemory(m *driver.Memory, ctx context.Context) error {
	opened, err := m.Open(ctx)
	if err != nil {
		return err
	}
	return opened.Close()
}
