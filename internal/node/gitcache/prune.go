package gitcache

import (
	"crypto/rand"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/pkg/api"
)

const (
	// grace covers the time between Resolve and a sandbox that the caller knows to be using it.
	grace = 15 * time.Minute
	// keptCheckouts is how many of a repository's latest commits stay ready while unused.
	keptCheckouts = 3
	// useResolution is how far the time on disk may lag, which keeps writes off the hot path.
	useResolution = time.Minute
)

// use is what this process knows of one checkout.
type use struct {
	last, saved time.Time
	layers      []string
	mended      bool
}

func (r *repository) markUsed(name string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.uses[name] == nil {
		r.uses[name] = &use{}
	}
	u := r.uses[name]
	if u.last = time.Now(); u.last.Sub(u.saved) < useResolution {
		return nil
	}
	u.saved = u.last
	return os.WriteFile(r.path("uses", name), nil, 0o600)
}

// Prune frees space. It keeps the checkouts whose keys are inUse, those resolved in the last 15
// minutes, and each repository's latest few, until the repository goes unused for api.Retention.
func (c *Cache) Prune(inUse []string, now time.Time) error { return c.prune(inUse, now, api.Retention) }

// Shrink is Prune for a disk that is nearly full. It does not keep the latest few.
func (c *Cache) Shrink(inUse []string, now time.Time) error { return c.prune(inUse, now, 0) }

func (c *Cache) prune(inUse []string, now time.Time, keepLatestFor time.Duration) error {
	bin := &trash{dir: c.temp}
	c.mu.Lock()
	repos := slices.Collect(maps.Values(c.repos))
	c.mu.Unlock()
	for _, r := range repos {
		// A layer that is being built may rest on any tree. The next call gets its turn.
		if !r.building.tryLock() {
			continue
		}
		if kept := r.pruneCheckouts(inUse, now, keepLatestFor, bin); kept == 0 {
			c.dropIfIdle(r, now, bin)
		}
		r.building.unlock()
	}
	return bin.empty()
}

func (c *Cache) dropIfIdle(r *repository, now time.Time, bin *trash) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	if c.repos[r.id] == r && r.callers == 0 && len(r.uses) == 0 && now.Sub(r.lastCall) > grace {
		delete(c.repos, r.id)
		bin.take(r.dir)
		for _, reader := range r.readers {
			bin.take(reader.WorkTree)
		}
	}
}

// pruneCheckouts returns how many checkouts it kept.
func (r *repository) pruneCheckouts(inUse []string, now time.Time, keepLatestFor time.Duration, bin *trash) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	kept := r.checkoutsToKeep(inUse, now, keepLatestFor)
	layers := r.layersOf(kept)
	// Only a sandbox that is alive can be standing on a folder that was set aside.
	mounted := r.layersOf(r.checkoutsNamed(inUse))
	for folder, keep := range map[string]map[string]bool{"uses": kept, "heads": layers, "trees": layers, "seals": layers, "aside": mounted} {
		for name := range modTimes(r.path(folder)) {
			if !keep[name] {
				bin.take(r.path(folder, name))
			}
		}
	}
	maps.DeleteFunc(r.sums, func(name, _ string) bool { return !layers[name] })
	maps.DeleteFunc(r.uses, func(name string, _ *use) bool { return !kept[name] })
	for name := range modTimes(r.path("state")) {
		if !strings.HasPrefix(name, contentPrefix) {
			continue
		}
		record := r.contents[name]
		if record == nil {
			record = loadRecord[resolved](r.path("state", name))
		}
		if record == nil || !layers[record.TreeID] {
			delete(r.contents, name)
			bin.take(r.path("state", name))
		}
	}
	return len(kept)
}

// layersOf returns the names of the checkouts' heads and trees.
func (r *repository) layersOf(checkouts map[string]bool) map[string]bool {
	layers := map[string]bool{}
	for name := range checkouts {
		_, base, _ := r.treePlan(treeOf(name))
		layers[name], layers[treeOf(name)], layers[base] = true, true, true
	}
	return layers
}

func (r *repository) checkoutsNamed(keys []string) map[string]bool {
	names := map[string]bool{}
	for _, key := range keys {
		if name, ok := strings.CutPrefix(key, r.id+"-"); ok {
			names[name] = true
		}
	}
	return names
}

func (r *repository) checkoutsToKeep(inUse []string, now time.Time, keepLatestFor time.Duration) map[string]bool {
	kept := r.checkoutsNamed(inUse)
	used := modTimes(r.path("uses"))
	for name, saved := range used {
		used[name] = saved.Add(useResolution)
	}
	for name, u := range r.uses {
		used[name] = u.last
	}
	latestTrees := map[string]bool{}
	for _, name := range newestFirst(used) {
		age := now.Sub(used[name])
		isLatest := len(latestTrees) < keptCheckouts && !latestTrees[treeOf(name)]
		if isLatest {
			latestTrees[treeOf(name)] = true
		}
		if age <= grace || (isLatest && age <= keepLatestFor) {
			kept[name] = true
		}
	}
	return kept
}

// modTimes lists a folder, which may be missing.
func modTimes(dir string) map[string]time.Time {
	times := map[string]time.Time{}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			times[entry.Name()] = info.ModTime()
		}
	}
	return times
}

func newestFirst(times map[string]time.Time) []string {
	return slices.SortedFunc(maps.Keys(times), func(a, b string) int { return times[b].Compare(times[a]) })
}

// trash takes things away at once, so that the slow deleting needs no lock. It makes no folder, for
// which a full disk has no room.
type trash struct {
	dir   string
	taken []string
	err   error
}

func (t *trash) take(path string) {
	name := filepath.Join(t.dir, "trash-"+rand.Text())
	t.taken = append(t.taken, name)
	if err := os.Rename(path, name); !errors.Is(err, os.ErrNotExist) {
		t.err = errors.Join(t.err, err)
	}
}

func (t *trash) empty() error {
	for _, name := range t.taken {
		t.err = errors.Join(t.err, os.RemoveAll(name))
	}
	return t.err
}
