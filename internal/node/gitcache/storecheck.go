package gitcache

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"godel.dev/godel/internal/workspace/git"
)

// awaitStoreCheck returns when this process has checked the store. From then on the records in
// state/ are true of it.
func (r *repository) awaitStoreCheck(ctx context.Context) error {
	if r.storeChecked.Load() {
		return nil
	}
	_, err := share(ctx, r.fetching, "check", func(ctx context.Context) (struct{}, error) { return struct{}{}, r.checkStore(ctx) })
	return err
}

// checkStore removes damaged files, and forgets what was fetched if any of that is gone. Sound
// objects stay, since sandboxes borrow them and the source may no longer have them. It runs in the
// fetching queue.
func (r *repository) checkStore(ctx context.Context) error {
	if r.storeChecked.Load() {
		return nil
	}
	if err := r.makeFolders(); err != nil {
		return err
	}
	listed := r.loadInventory()
	sound, err := r.removeDamaged(ctx, listed)
	if err != nil {
		return err
	}
	if len(listed) == 0 || !maps.Equal(sound, listed) {
		if err := r.reviewRecords(ctx); err != nil {
			return err
		}
		if err := r.saveInventory(sound); err != nil {
			return err
		}
	}
	r.storeChecked.Store(true)
	return nil
}

// removeDamaged returns the files that are left. It reads only those that are not as listed: git
// also gives an object a new time when a repository that borrows it writes the same one.
func (r *repository) removeDamaged(ctx context.Context, listed inventory) (inventory, error) {
	sound, doubted := inventory{}, map[string]fs.FileInfo{}
	err := walk(r.store(), func(name string, info fs.FileInfo) {
		if line := inventoryLine(name, info); listed[line] {
			sound[line] = true
		} else if verifierOf(name) != nil {
			doubted[name] = info
		}
	})
	if err != nil {
		return nil, err
	}
	for name, info := range doubted {
		path := r.path("store", name)
		accepted, err := verifierOf(name).accepts(path, info.Size())
		if accepted {
			sound[inventoryLine(name, info)] = true
		} else if err == nil {
			err = os.RemoveAll(path)
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return nil, err
		}
	}
	return sound, nil
}

// reviewRecords keeps the records only if the store has all that they name.
func (r *repository) reviewRecords(ctx context.Context) error {
	fetches, views, contents := loadRecords[fetched](r, fetchedPrefix), loadRecords[view](r, viewPrefix), loadRecords[resolved](r, contentPrefix)
	var all needs
	for _, known := range fetches {
		all.addHistory(known.Shallow, known.Tips...)
	}
	for _, v := range views {
		all.addHistory(v.Shallow, v.tips()...)
	}
	for _, record := range contents {
		all.addContent(record.Content)
	}
	if whole, err := r.holds(ctx, all); whole || err != nil {
		return err
	}
	for path, known := range fetches {
		// The commits at which the remaining history is cut off are still the same.
		if err := r.cache.saveRecord(path, &fetched{Shallow: known.Shallow, Partial: known.Partial}); err != nil {
			return err
		}
	}
	for _, path := range slices.AppendSeq(slices.Collect(maps.Keys(views)), maps.Keys(contents)) {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return syncPaths(r.path("state"))
}

// needs are objects with their history, down to the shallow commits, and LFS objects.
type needs struct {
	ids, shallow []string
	// checkedOut are the commits of which even a partial store has every file.
	checkedOut []string
	lfs        []lfsFile
}

func (n *needs) addHistory(shallow []string, ids ...string) {
	n.ids, n.shallow = append(n.ids, ids...), append(n.shallow, shallow...)
}

func (n *needs) addContent(of content) {
	if of.Commit != "" {
		n.addHistory(of.Shallow, of.Commit)
		n.checkedOut = append(n.checkedOut, of.Commit)
	}
	n.lfs = append(n.lfs, of.LFS...)
	for _, sub := range of.Submodules {
		n.addContent(sub.Content)
	}
}

// holds walks the whole history, so it is only for a store that is in doubt.
func (r *repository) holds(ctx context.Context, n needs) (bool, error) {
	if len(n.ids) == 0 {
		return true, nil
	}
	if slices.ContainsFunc(n.lfs, func(file lfsFile) bool { return !r.lfs().Has(file.OID) }) {
		return false, nil
	}
	s, err := r.newScratch(git.FormatOf(n.ids[0]))
	if err != nil {
		return false, err
	}
	defer s.remove()
	if err := s.assume(&fetched{Shallow: sortedSet(n.shallow)}); err != nil {
		return false, err
	}
	walk := func(ids []string, options ...string) error {
		_, err := s.isolated().Offline().Feed(ctx, lines(ids), append([]string{"rev-list", "--objects", "--quiet", "--stdin"}, options...)...)
		return err
	}
	if !git.HasPromisorPacks(r.path("store", "objects")) {
		err = walk(n.ids)
	} else if err = walk(n.checkedOut, "--no-walk"); err == nil {
		if err = s.assumePartial(); err == nil {
			err = walk(n.ids, "--missing=allow-promisor")
		}
	}
	if _, failed := errors.AsType[*git.Error](err); failed {
		return false, nil
	}
	return err == nil, err
}
