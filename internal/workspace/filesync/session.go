package filesync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
)

// maxPasses bounds a round. A conflict takes two passes, and a file that changed under one another.
const maxPasses = 4

// Config names two folders.
type Config struct {
	// Dir is the local folder, and Path the one in the sandbox with the id Sandbox.
	Dir, Sandbox, Path string
	Transport          Transport
	// StateDir keeps the bases of all pairs, and the trash.
	StateDir string
	// IgnoreFile is the user's own, which need not exist.
	IgnoreFile string
	// Reset forgets the base, so the first round only adds and keeps conflicts.
	Reset bool
	// Progress, if set, is told how many bytes of a pass have moved.
	Progress func(moved, total int64)
}

// Session syncs one pair of folders, which no other Session can meanwhile. It is for one goroutine.
type Session struct {
	Config
	// ScanTime is how long the last look at both sides took.
	ScanTime time.Duration

	store   store
	base    base
	unsaved bool
	remote  remoteSide
	// asked has, for each side, the ignored paths that the other tracks. Keeping them saves a second scan.
	asked [2]tracked
}

// Open loads what the pair last agreed on. It calls no sandbox.
func Open(config Config) (*Session, error) {
	var err error
	if config.Dir, err = realPath(config.Dir); err != nil {
		return nil, err
	}
	if config.StateDir, err = realPath(config.StateDir); err != nil {
		return nil, err
	}
	if holds(config.Dir, config.StateDir) || holds(config.StateDir, config.Dir) {
		return nil, fmt.Errorf("%s overlaps Godel's own state in %s; sync another folder, or move GODEL_HOME", config.Dir, filepath.Dir(config.StateDir))
	}
	if config.Path = path.Clean(config.Path); !path.IsAbs(config.Path) {
		config.Path = path.Join(api.Workspace, config.Path)
	}
	s := &Session{Config: config, base: emptyBase(), unsaved: config.Reset, remote: remoteSide{transport: config.Transport, path: config.Path}}
	if s.store, err = openStore(config.StateDir, config.Dir, config.Sandbox, config.Path); err != nil {
		return nil, err
	}
	if !config.Reset {
		if s.base, err = s.store.load(); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	return s, nil
}

// realPath resolves the links in as much of a path as exists.
func realPath(name string) (string, error) {
	if name == "" {
		return "", errors.New("the folder's name is empty")
	}
	name, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(name)
	if errors.Is(err, os.ErrNotExist) {
		resolved, err = realPath(filepath.Dir(name))
		resolved = filepath.Join(resolved, filepath.Base(name))
	}
	return resolved, err
}

func holds(outer, inner string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

// Close lets another Session have the pair.
func (s *Session) Close() error { return s.store.Close() }

// Round says how to go about one round.
type Round struct {
	// Generation is the sandbox's. A new one may have older files, which must not pass for edits.
	Generation int
	// AllowWipe carries deletions that look like an accident.
	AllowWipe bool
	// Settle, if set, is how long deletions must have stopped before they are judged and carried.
	Settle time.Duration
}

// Sync makes both sides alike, but for the problems that it notes, and adds what it did to report.
// After an error another call carries on.
func (s *Session) Sync(ctx context.Context, round Round, report *Report) (err error) {
	personal, _ := os.ReadFile(s.IgnoreFile)
	here := localSide{ctx: ctx, path: s.Dir, personal: personal}
	for pass, again := 0, true; again && err == nil && pass < maxPasses; pass++ {
		report.Problems = nil
		again, err = s.pass(here, round, report)
		// A pass that fails may have carried some changes.
		saveErr := s.save()
		err = cmp.Or(err, saveErr)
	}
	return err
}

func (s *Session) save() error {
	if !s.unsaved {
		return nil
	}
	err := s.store.save(s.base)
	s.unsaved = err != nil
	return err
}

func (s *Session) pass(here localSide, round Round, report *Report) (again bool, err error) {
	pairs, err := s.settledPlan(here, round)
	if err != nil {
		return false, err
	}
	report.Withheld = nil
	for _, p := range pairs {
		if s.base.withheld[p.path] {
			report.Withheld = append(report.Withheld, p.path)
		}
		if p.heldBack && p.now[local].kind != directory {
			report.Problems = append(report.Problems, Problem{p.path, "it is ignored here, and only the sandbox's repository tracks it; `git add -f` it to send your version"})
		}
		for _, now := range p.now {
			if now.kind == unreadable && p.skipped == unreadable {
				report.Problems = append(report.Problems, Problem{p.path, now.content})
				again = again || strings.HasSuffix(now.content, errChanged.Error())
			}
		}
	}
	transferAgain, err := s.transfer(here, pairs, report)
	s.remember(pairs, round)
	return again || transferAgain, err
}

// settledPlan waits, if asked to, while deletions grow: half of an `rm -r` looks like everyday work.
func (s *Session) settledPlan(here localSide, round Round) ([]*pair, error) {
	const mostLooks = 20
	for looks, before := 1, 0; ; looks++ {
		pairs, err := s.plan(here, round)
		if err != nil {
			return nil, err
		}
		total := 0
		for side := range 2 {
			count, suspect := deletions(pairs, side)
			if total += count; suspect && !round.AllowWipe {
				err = fmt.Errorf("%s has lost most of its files, and a sync would delete %d in %s; --force deletes them, and --reset copies them back",
					s.name(side), count, s.name(other(side)))
			}
		}
		if round.Settle == 0 || total <= before || looks == mostLooks {
			return pairs, err
		}
		before = total
		select {
		case <-here.ctx.Done():
			return nil, here.ctx.Err()
		case <-time.After(round.Settle):
		}
	}
}

func (s *Session) name(side int) string {
	if side == local {
		return s.Dir
	}
	return s.Sandbox + ":" + s.Path
}

func onBothSides(work func(side int) error) error {
	var remoteErr error
	var running sync.WaitGroup
	running.Go(func() { remoteErr = work(remote) })
	err := work(local)
	running.Wait()
	return cmp.Or(err, remoteErr)
}

// scan lists a side again if it has left out what the other tracks.
func (s *Session) scan(here localSide) (listings [2]listing, err error) {
	scan := [2]func(tracked) (listing, error){here.scan, func(asked tracked) (listing, error) { return s.remote.scan(here.ctx, asked) }}
	// The second scan may find a submodule in an ignored folder, whose files take a third.
	const mostScans = 3
	stale := [2]bool{true, true}
	for scans := 0; scans < mostScans && (stale[local] || stale[remote]); scans++ {
		if err := onBothSides(func(side int) (err error) {
			if stale[side] {
				listings[side], err = scan[side](s.asked[side])
			}
			return err
		}); err != nil {
			return listings, err
		}
		for side, found := range listings {
			wanted := listings[other(side)].tracked.leftOutOf(found, s.asked[side])
			stale[side], s.asked[side] = !slices.Equal(wanted, s.asked[side]), wanted
		}
	}
	return listings, nil
}

func (s *Session) plan(here localSide, round Round) ([]*pair, error) {
	began := time.Now()
	listings, err := s.scan(here)
	if err != nil {
		return nil, err
	}
	if err := s.createMissing(here, listings); err != nil {
		return nil, err
	}
	s.reviewWithheld(listings[local])
	pairs := pairUp(listings, s.base)
	s.ScanTime = time.Since(began)
	if err := s.hash(here, pairs); err != nil {
		return nil, err
	}
	if s.base.generation != uint64(round.Generation) {
		for _, p := range pairs {
			if p.skipped != absent || p.hasChanged(remote) {
				p.base = [2]entry{}
			}
		}
	}
	decide(pairs)
	return pairs, nil
}

func (s *Session) createMissing(here localSide, listings [2]listing) error {
	for side, found := range listings {
		switch {
		case !found.missing:
		case listings[other(side)].missing:
			return fmt.Errorf("neither %s nor %s exists", s.name(local), s.name(remote))
		case len(s.base.entries) > 0:
			return fmt.Errorf("%s is gone, so nothing was synced; --reset copies it back from %s", s.name(side), s.name(other(side)))
		case side == local:
			return here.create()
		default:
			return s.remote.create(here.ctx)
		}
	}
	return nil
}

func (s *Session) hash(here localSide, pairs []*pair) error {
	var wanted [2][]*pair
	var outcomes [2][]outcome
	hash := [2]func([]string) ([]outcome, error){here.hash, func(paths []string) ([]outcome, error) { return s.remote.hash(here.ctx, paths) }}
	if err := onBothSides(func(side int) (err error) {
		var paths []string
		for _, p := range pairs {
			if p.needsHash(side) {
				wanted[side], paths = append(wanted[side], p), append(paths, p.path)
			}
		}
		if len(paths) > 0 {
			outcomes[side], err = hash[side](paths)
		}
		return err
	}); err != nil {
		return err
	}
	for side := range 2 {
		for index, p := range wanted[side] {
			if o := outcomes[side][index]; o.status == done {
				p.now[side].content = o.result.content
			} else {
				p.now[side], p.skipped = entry{kind: unreadable, content: o.problem}, unreadable
			}
		}
	}
	return nil
}

// remember makes a new base. A path that is gone or ignored has none.
func (s *Session) remember(pairs []*pair, round Round) {
	entries := make(map[string][2]entry, len(pairs))
	for _, p := range pairs {
		switch {
		case p.unsettled && p.base[local].kind != absent:
			entries[p.path] = p.base
		case !p.unsettled && p.after[local].kind != absent:
			entries[p.path] = [2]entry{p.after[local].remembered(), p.after[remote].remembered()}
		}
	}
	if generation := uint64(round.Generation); generation != s.base.generation || !maps.Equal(entries, s.base.entries) {
		s.base.entries, s.base.generation, s.unsaved = entries, generation, true
	}
}
