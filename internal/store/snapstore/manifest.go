package snapstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"godel.dev/godel/pkg/api"
)

// Version is the format of manifests.
const Version = 1

// Manifest describes a snapshot.
type Manifest struct {
	Version int      `json:"version"`
	Holds   []string `json:"holds"`
	Trees   []Tree   `json:"trees"`
	// Notes are the caller's.
	Notes map[string]string `json:"notes,omitempty"`
}

// Tree is the content of one folder of a sandbox.
type Tree struct {
	Path string `json:"path"`
	// Layers stack as an overlay's do, bottom first.
	Layers []LayerID `json:"layers"`
	// Base counts the bottom layers that are never squashed.
	Base int `json:"base"`
}

// Tree returns the tree at a path.
func (m Manifest) Tree(path string) (Tree, bool) {
	index := slices.IndexFunc(m.Trees, func(tree Tree) bool { return tree.Path == path })
	if index < 0 {
		return Tree{}, false
	}
	return m.Trees[index], true
}

// Summary says how large a snapshot is.
type Summary struct {
	// Size is the bytes of files in the layers above each tree's Base, without holes.
	Size api.Size
	// Added is the compressed bytes that were newly stored.
	Added api.Size
	// Files counts the files, links and FIFOs in the same layers as Size.
	Files int
}

// Manifest reads a snapshot's manifest. The error has api.CodeNotFound if there is none.
func (s *Store) Manifest(ctx context.Context, team, id string) (Manifest, error) {
	from, err := s.teamStore(team)
	if err != nil {
		return Manifest{}, err
	}
	return from.manifest(ctx, id)
}

func (s teamStore) manifest(ctx context.Context, id string) (Manifest, error) {
	if err := checkName("snapshot", id); err != nil {
		return Manifest{}, err
	}
	stored, err := s.backend.get(ctx, s.key(manifestsDir, id), nil)
	if errors.Is(err, fs.ErrNotExist) {
		return Manifest{}, api.Errorf(api.CodeNotFound, "snapshot %s is not in the store", id)
	} else if err != nil {
		return Manifest{}, storeFault(err)
	}
	body, _, _ := bytes.Cut(stored, []byte("\n"))
	var m Manifest
	err = json.Unmarshal(body, &m)
	switch {
	case m.Version > Version:
		return Manifest{}, api.Errorf(api.CodeUnsupported, "snapshot %s has format version %d, and this Godel reads only version %d", id, m.Version, Version)
	case err != nil || m.Version != Version || !bytes.Equal(stored, withChecksum(body)):
		return Manifest{}, damagedf("the manifest of %s is corrupt", id)
	}
	return m, nil
}

func withChecksum(body []byte) []byte { return fmt.Appendf(nil, "%s\n%x\n", body, sha256.Sum256(body)) }

func encodeManifest(trees []Tree, notes map[string]string) ([]byte, error) {
	m := Manifest{Version: Version, Trees: trees, Notes: notes}
	_, hasMemory := m.Tree(MemoryTree)
	m.Holds = api.Holding(hasMemory)
	body, err := json.Marshal(m)
	return withChecksum(body), err
}
