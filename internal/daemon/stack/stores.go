package stack

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/auditlog"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/snapstore"
)

// store is the blob folder or the snapshot store. An installation removes from each what its own log
// does not know, so each has one owner.
type store struct {
	ownedStore
	// flag is the setting that names it.
	flag, location string
}

const blobFlag, snapshotFlag = "--blob-dir", "--snapshot-store"

// noted is where an installation's record has this kind of store.
func (s store) noted(installation *eventlog.Installation) *string {
	if s.flag == blobFlag {
		return &installation.BlobDir
	}
	return &installation.SnapshotStore
}

type ownedStore interface {
	// Owner is nil if there is no record.
	Owner(context.Context) ([]byte, error)
	SetOwner(context.Context, []byte) error
	IsEmpty(context.Context) (bool, error)
	Close() error
}

// owner is the record in a store.
type owner struct {
	Version int    `json:"godel_owner"`
	ID      string `json:"id"`
	Home    string `json:"home,omitempty"`
	// Place is where the process was that wrote it.
	Place string `json:"place"`
}

const ownerVersion = 1

// is goes by the home too, so that a log which is restored or rebuilt where it was keeps its stores.
func (o owner) is(installation eventlog.Installation) bool {
	return o.ID == installation.ID || (o.Home != "" && o.Home == installation.Home)
}

// openStores opens those that this process uses.
func (s *Stack) openStores(ctx context.Context) (stores []store, err error) {
	if s.role.usesBlobs() {
		stores = append(stores, store{blobFolder(s.BlobDir), blobFlag, s.BlobDir})
	}
	if s.role.usesSnapshots() {
		snapshots, err := snapstore.Open(ctx, s.snapshotStore())
		if err != nil {
			return nil, err
		}
		stores = append(stores, store{snapshots, snapshotFlag, s.snapshotStore()})
	}
	return stores, nil
}

func closeStores(stores []store) {
	for _, store := range stores {
		_ = store.Close()
	}
}

// owner is zero if the store has none. A record that cannot be read names nobody's installation.
func (s store) owner(ctx context.Context) (found owner, err error) {
	record, err := s.Owner(ctx)
	if err != nil || record == nil {
		return found, err
	}
	if json.Unmarshal(record, &found) != nil || found.ID == "" {
		return owner{ID: "unknown", Place: "a place that its damaged record does not tell"}, nil //nolint:nilerr // Taking over mends it.
	}
	if found.Version > ownerVersion {
		return found, fmt.Errorf("the record of the owner of %s has version %d and this Godel reads version %d; upgrade Godel", s.location, found.Version, ownerVersion)
	}
	return found, nil
}

func (s store) claim(ctx context.Context, installation eventlog.Installation, place string) error {
	record, err := json.Marshal(owner{ownerVersion, installation.ID, installation.Home, place})
	if err != nil {
		return err
	}
	return s.SetOwner(ctx, append(record, '\n'))
}

// refusal explains why an installation may not use a store.
func (s *Stack) refusal(refused store, found owner, installation eventlog.Installation) error {
	whose := "holds data that this installation's log does not know of"
	if found.ID != "" && !found.is(installation) {
		whose = "belongs to another installation, at " + found.Place
	}
	remedy := "Give this installation a " + refused.flag + " of its own. If it has lost its log, bring that back with `godeld log-rebuild` or `godeld log-restore`"
	if installation.Origin == eventlog.Restored {
		remedy = "This one was restored or copied, so for a drill give it a copy of the store, and take that over"
	}
	return fmt.Errorf("%s: %s %s. %s. If nothing else needs the store any more, run `%s`", refused.flag, refused.location, whose, remedy, s.takeOverCommand())
}

// checkNotAstray refuses a store without an owner where the installation has one already: work that is
// saved to a forgotten setting's default, or to a mount point that is not mounted, is found by nobody.
func (s *Stack) checkNotAstray(ctx context.Context, unowned store, installation eventlog.Installation) error {
	noted := *unowned.noted(&installation)
	// A whole stack may be given a new location, and may have lost the one in its home. It never just falls back to that one.
	if noted == "" || (s.embedded != nil && (noted == unowned.location) == s.isDefault(unowned)) {
		return nil
	}
	// Another service may have claimed it just now.
	if found, err := unowned.owner(ctx); err != nil {
		return err
	} else if found.ID != "" {
		return eventlog.ErrChanged
	}
	return fmt.Errorf("%s: %s is not the store that this installation has used, which was at %s. Give every service the same one, and check that it is mounted. To go on without what that store holds, run `%s`",
		unowned.flag, unowned.location, noted, s.takeOverCommand())
}

func (s *Stack) isDefault(given store) bool {
	return given.location == s.Home.Path("blobs") || given.location == blob.SnapshotDir(s.Home.Path("blobs"))
}

// takeOverCommand names both stores, since the settings that are kept may name others.
func (s *Stack) takeOverCommand() string {
	return fmt.Sprintf("godeld take-over %s '%s' %s '%s'", blobFlag, s.BlobDir, snapshotFlag, s.snapshotStore())
}

// isInHome reports whether a store is a part of the home, so that a copy of the home has a copy of it.
func (s *Stack) isInHome(location string) bool {
	home, homeErr := filepath.EvalSymlinks(string(s.Home))
	path, err := filepath.EvalSymlinks(strings.TrimPrefix(location, "file://"))
	if cmp.Or(homeErr, err) != nil || !strings.HasPrefix(path, home+string(filepath.Separator)) {
		return false
	}
	// What is mounted there may be shared.
	outer, homeErr := os.Stat(home)
	inner, err := os.Stat(path)
	return cmp.Or(homeErr, err) == nil && statOf(outer).Dev == statOf(inner).Dev
}

type blobFolder string

func (b blobFolder) Owner(context.Context) ([]byte, error) {
	record, err := os.ReadFile(filepath.Join(string(b), "owner"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return record, err
}

func (b blobFolder) SetOwner(_ context.Context, record []byte) error {
	if err := os.MkdirAll(string(b), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(string(b), "owner"), record)
}

func (b blobFolder) IsEmpty(context.Context) (bool, error) {
	for _, dir := range []string{auditlog.Dir(string(b)), filepath.Join(string(b), "v1")} {
		folder, err := os.Open(dir)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return false, err
		}
		names, _ := folder.Readdirnames(1)
		if err := folder.Close(); err != nil || len(names) > 0 {
			return false, err
		}
	}
	return true, nil
}

func (blobFolder) Close() error { return nil }
