package snapstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A layer's folder in the cache holds these. Its time is that of its last use.
const (
	layerRoot   = "root"
	layerIDFile = "id"
	damagedDir  = "damaged"
)

// Layers returns an overlay's lower folders, topmost first, for layers that are given bottom first.
// Each is made once, and stays until Prune. Nobody may change them. A process checks each on its first
// use, and makes a damaged one again at the same path. Each path ends in at, which may be "".
func (n *Node) Layers(ctx context.Context, team, at string, layers []LayerID) ([]string, error) {
	from, err := n.teamStore(team)
	if err != nil {
		return nil, err
	}
	dirs := make([]string, len(layers))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(2)
	copies := map[LayerID]int{}
	for index, id := range layers {
		// An overlay refuses to have one folder twice.
		copies[id]++
		home := n.path(layersDir, cacheName(team, fmt.Sprint(copies[id], id)+at))
		dirs[len(dirs)-1-index] = filepath.Join(home, layerRoot, at)
		group.Go(func() error { return n.makeLayer(ctx, from, id, home, at) })
	}
	if err := group.Wait(); err != nil {
		return nil, diskFault("restoring a snapshot", err)
	}
	return dirs, nil
}

func touch(path string) error { return os.Chtimes(path, time.Time{}, time.Now()) }

func (n *Node) makeLayer(ctx context.Context, from teamStore, id LayerID, home, at string) error {
	unlock, err := n.locks.lock(ctx, home)
	if err != nil {
		return err
	}
	defer unlock()
	absent := touch(home)
	if _, checked := n.checked.Load(home); (checked && absent == nil) || unlessAbsent(absent) != nil {
		return absent
	}
	root, err := from.readLayer(ctx, id)
	if err != nil {
		return err
	}
	dir := filepath.Join(home, layerRoot, at)
	if made, _ := n.madeFrom(dir); made != id || !n.isExtracted(unix.AT_FDCWD, dir, root, make([]byte, scratchSize)) {
		if err := n.extractLayer(ctx, from, id, root, home, at); err != nil {
			return err
		}
	}
	n.checked.Store(home, true)
	return nil
}

func (n *Node) extractLayer(ctx context.Context, from teamStore, id LayerID, root *entry, home, at string) (err error) {
	partial, err := os.MkdirTemp(n.path(scratchDir), "")
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			_ = n.remove(partial)
		}
	}()
	dir := filepath.Join(partial, layerRoot, at)
	if err := errors.Join(os.WriteFile(filepath.Join(partial, layerIDFile), []byte(id), 0o600), os.MkdirAll(dir, 0o755)); err != nil {
		return err
	}
	x := extractor{from: from, owner: n.owner, marks: n.marks}
	if err := errors.Join(x.extract(ctx, root, dir), touch(partial)); err != nil {
		return err
	}
	if err := n.setOwners(ctx, root, filepath.Join(partial, layerRoot), at); err != nil {
		return err
	}
	// An overlay may be mounted on the damaged folder, which therefore stays as long as the layer.
	if err := unlessAbsent(os.Rename(home, filepath.Join(partial, damagedDir))); err != nil {
		return err
	}
	return os.Rename(partial, home)
}

// madeFrom returns the layer of a folder that Layers returned.
func (n *Node) madeFrom(dir string) (LayerID, bool) {
	home := n.homeOf(dir)
	if home == "" {
		return "", false
	}
	id, err := os.ReadFile(filepath.Join(home, layerIDFile))
	return LayerID(id), err == nil
}

// homeOf returns the layer's folder in the cache that dir lies in, or "".
func (n *Node) homeOf(dir string) string {
	below, inside := strings.CutPrefix(filepath.Clean(dir), n.path(layersDir)+"/")
	if !inside {
		return ""
	}
	name, _, _ := strings.Cut(below, "/")
	return n.path(layersDir, name)
}

// Write makes a plain copy of what the layers show, in a folder that is missing or empty. The files
// are this process's. Unless gitStore is "", git looks there in place of StoreMount. A failure
// leaves the folder empty.
func (n *Node) Write(ctx context.Context, team string, layers []LayerID, dir, gitStore string) error {
	from, err := n.teamStore(team)
	if err != nil {
		return err
	}
	root, err := from.flatten(ctx, layers)
	if err != nil {
		return err
	}
	x := extractor{from: from, owner: -1, gitStore: gitStore}
	if err = os.MkdirAll(dir, 0o700); err == nil {
		err = x.extract(ctx, root, dir)
	}
	return diskFault("restoring a snapshot", err)
}

// Prune deletes the layers that are not in use, and that have been neither in use at a Prune nor
// returned by Layers for some time. inUse may have other folders too.
func (n *Node) Prune(inUse []string, unusedFor time.Duration) error {
	used := map[string]bool{}
	for _, dir := range inUse {
		used[n.homeOf(dir)] = true
	}
	layers, err := os.ReadDir(n.path(layersDir))
	for _, entry := range layers {
		if home := n.path(layersDir, entry.Name()); used[home] {
			err = errors.Join(err, unlessAbsent(touch(home)))
		} else {
			err = errors.Join(err, n.pruneLayer(home, unusedFor))
		}
	}
	n.recent.clear()
	return diskFault("pruning the snapshot cache", errors.Join(err, n.forgetMissingFolders()))
}

func (n *Node) pruneLayer(home string, unusedFor time.Duration) error {
	unlock, _ := n.locks.try(home)
	if unlock == nil {
		return nil
	}
	defer unlock()
	if info, err := os.Stat(home); err != nil || time.Since(info.ModTime()) < unusedFor {
		return unlessAbsent(err)
	}
	n.checked.Delete(home)
	// Moved first, so that a crash leaves no half layer.
	doomed := n.path(scratchDir, "pruned-"+filepath.Base(home))
	if err := errors.Join(n.remove(doomed), os.Rename(home, doomed)); err != nil {
		return err
	}
	return n.remove(doomed)
}

func (n *Node) forgetMissingFolders() error {
	records, err := os.ReadDir(n.path(recordsDir))
	for _, entry := range records {
		path := n.path(recordsDir, entry.Name())
		if unlock, _ := n.locks.try(path); unlock != nil {
			if _, current := readRecord(path); !current {
				err = errors.Join(err, unlessAbsent(os.Remove(path)))
			}
			unlock()
		}
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	maps.DeleteFunc(n.shared, func(key sharedKey, _ *sharedFolder) bool {
		_, err := os.Lstat(key.dir)
		return err != nil
	})
	return err
}
