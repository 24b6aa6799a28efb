package snapstore

import (
	"context"
	"time"
)

// ownerKey says which installation the store belongs to.
const ownerKey = "owner"

// Owner returns what SetOwner has stored, or nil.
func (s *Store) Owner(ctx context.Context) ([]byte, error) {
	record, err := s.backend.get(ctx, ownerKey, []byte{})
	return record, storeFault(unlessAbsent(err))
}

// SetOwner replaces the record of the store's owner.
func (s *Store) SetOwner(ctx context.Context, record []byte) error {
	if err := s.backend.put(ctx, ownerKey, record, nil); err != nil {
		return storeFault(err)
	}
	return storeFault(s.backend.sync(""))
}

// IsEmpty reports whether no team has stored anything.
func (s *Store) IsEmpty(ctx context.Context) (bool, error) {
	teams, err := s.Teams(ctx)
	return len(teams) == 0, err
}

// WrittenBetween lists the team's snapshots that were stored in that time, by the store's clock.
func (s *Store) WrittenBetween(ctx context.Context, team string, from, until time.Time) (ids []string, err error) {
	part, err := s.teamStore(team)
	if err != nil {
		return nil, err
	}
	manifests, err := s.backend.list(ctx, part.key(manifestsDir), "")
	for _, manifest := range manifests {
		// Buckets keep whole seconds.
		if validName.MatchString(manifest.name) && !manifest.modified.Before(from.Truncate(time.Second)) && !manifest.modified.After(until) {
			ids = append(ids, manifest.name)
		}
	}
	return ids, storeFault(err)
}
