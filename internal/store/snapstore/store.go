// Package snapstore keeps snapshots of sandboxes' files: content-addressed, compressed, and
// deduplicated within a team. A Store is the shared folder or bucket. A Node moves files between a
// Store and one machine's disk. docs/snapshot-format.md describes what is stored.
//
// A manifest becomes visible only after all that it refers to is durable. Reading files waits for
// the store when a few chunks are in flight, so memory does not grow with a file's size.
package snapstore

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"

	"godel.dev/godel/pkg/api"
)

// Store is where snapshots are kept. Any number of processes can use one at once.
type Store struct {
	backend backend

	mutex sync.Mutex
	known map[string]*objectCache // by team
}

// Open opens a folder, which it creates if need be, or the bucket at a gocloud.dev/blob URL.
func Open(ctx context.Context, location string) (*Store, error) {
	opened, err := openBackend(ctx, location)
	if err != nil {
		return nil, fmt.Errorf("opening the snapshot store: %w", err)
	}
	return &Store{backend: opened, known: map[string]*objectCache{}}, nil
}

func openBackend(ctx context.Context, location string) (backend, error) {
	switch {
	case location == "":
		return nil, errors.New("it needs a folder or a URL")
	case strings.HasPrefix(location, "file://"):
		parsed, err := url.Parse(location)
		if err != nil {
			return nil, err
		}
		if parsed.Host != "" || parsed.Path == "" {
			return nil, fmt.Errorf("%s is not of the form file:///absolute/path", location)
		}
		return openFolder(parsed.Path)
	case strings.Contains(location, "://"):
		return openBucket(ctx, location)
	}
	return openFolder(location)
}

// Dir is the store's folder, or "" if it is a bucket.
func (s *Store) Dir() string {
	folder, _ := s.backend.(folderBackend)
	return folder.root
}

// Close releases the store's connections.
func (s *Store) Close() error { return s.backend.close() }

// Teams lists, sorted, the teams that have stored something.
func (s *Store) Teams(ctx context.Context) ([]string, error) {
	teams, err := s.backend.folders(ctx, teamsDir)
	if err != nil {
		return nil, storeFault(err)
	}
	teams = slices.DeleteFunc(teams, func(team string) bool { return !validName.MatchString(team) })
	slices.Sort(teams)
	return teams, nil
}

const (
	teamsDir     = "teams"
	manifestsDir = "snapshots"
	objectsDir   = "objects"
	fossilsDir   = "fossils"
	epochName    = "epoch"
)

// teamStore is one team's part of a store.
type teamStore struct {
	*Store
	team string
	// recent is nil outside a Node.
	recent *recentObjects
}

func (s *Store) teamStore(team string) (teamStore, error) {
	return teamStore{Store: s, team: team}, checkName("team", team)
}

func (s teamStore) key(parts ...string) string {
	return teamsDir + "/" + s.team + "/" + strings.Join(parts, "/")
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.@:+=-]*$`)

func checkName(field, name string) error {
	if len(name) > 200 || !validName.MatchString(name) {
		return api.Invalidf(field, "%q is not up to 200 letters, digits and _.@:+=-, starting with a letter, a digit or _", name)
	}
	return nil
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// isDescribed reports whether err is nil or needs no more explaining.
func isDescribed(err error) bool {
	_, described := errors.AsType[*api.Error](err)
	return err == nil || described || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// storeFault describes a backend's error.
func storeFault(err error) error {
	switch {
	case isDescribed(err):
		return err
	case isFull(err):
		return api.Errorf(api.CodeExhausted, "the snapshot store's disk is full: %v", err)
	}
	return api.Errorf(api.CodeUnavailable, "the snapshot store failed: %v", err)
}

// diskFault describes an error of the node's own disk.
func diskFault(doing string, err error) error {
	switch {
	case isDescribed(err):
		return err
	case isFull(err):
		return api.Errorf(api.CodeExhausted, "%s: the node's disk is full: %v", doing, err)
	}
	return api.Errorf(api.CodeInternal, "%s: %v", doing, err)
}

// ErrDamaged is wrapped by errors that say that stored data is corrupt or missing.
var ErrDamaged = errors.New("the snapshot is damaged")

func damagedf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrDamaged, api.Errorf(api.CodeInternal, format, args...))
}
