package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/pkg/driver"
)

// The node's caches, in its folder.
const reposDir, layersDir = "repos", "layers"

// storage is the stores that all nodes share, and this node's caches of repositories and snapshots.
type storage struct {
	blobs     *blob.Store
	vault     *vault.Vault
	snapshots *snapstore.Store
	layers    *snapstore.Node
	repos     *gitcache.Cache
	// These bound the snapshots and the runs of git that a burst of sandboxes would otherwise all do at
	// once. They are two, so that no sandbox's files wait for git.
	saving, deriving *slots
	floor            *diskFloor
	environments     recentEnvironments
}

func openStorage(ctx context.Context, config *Config, backend driver.Driver) (_ *storage, err error) {
	s := &storage{saving: newSlots(8 * runtime.NumCPU()), deriving: newSlots(8 * runtime.NumCPU())}
	described := backend.Describe()
	keeper, _ := backend.(driver.OwnerKeeper)
	if s.blobs, err = blob.Open(config.BlobDir); err != nil {
		return nil, err
	}
	if s.repos, err = gitcache.Open(gitcache.Options{Dir: filepath.Join(config.Dir, reposDir), Owner: described.LayerOwner, SeenAs: described.UserID}); err != nil {
		return nil, err
	}
	if s.vault, err = vault.Open(blob.VaultDir(config.BlobDir), config.Keyring); err != nil {
		return nil, err
	}
	if s.snapshots, err = snapstore.Open(ctx, config.SnapshotStore); err != nil {
		return nil, err
	}
	if s.layers, err = snapstore.OpenNode(s.snapshots, snapstore.NodeOptions{Dir: filepath.Join(config.Dir, layersDir), Owner: described.LayerOwner, Keeper: keeper}); err != nil {
		s.close()
		return nil, err
	}
	s.floor = newDiskFloor(config.Dir, config.BlobDir, s.snapshots.Dir())
	return s, nil
}

func (s *storage) close() { _ = s.snapshots.Close() }

// prune keeps the checkouts and layers that it is given, and those of recent environments.
func (s *storage) prune(checkouts, layers []string) error {
	return errors.Join(s.repos.Prune(checkouts, time.Now()), s.layers.Prune(append(layers, s.environments.layers()...), time.Hour))
}

// openMemory decrypts a file that holds the memory of one of a team's sandboxes.
func (s *storage) openMemory(team, path string) (io.ReadCloser, error) {
	key, err := s.vault.MemoryKey(team)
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
