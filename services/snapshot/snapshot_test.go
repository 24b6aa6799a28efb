package snapshot

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/testkit/bustest"
	"godel.dev/godel/pkg/api"
)

func TestOnlyWhatARestoredLogCannotKnowOfIsKept(t *testing.T) {
	ctx, bus, dir := t.Context(), bustest.Start(t).Services(), t.TempDir()
	store, err := snapstore.Open(ctx, dir)
	require.NoError(t, err)
	view, err := loadView(ctx, bus)
	require.NoError(t, err)
	doubt := errors.New("the log is in doubt")
	s := &service{Config: Config{Bus: bus, Guard: func(context.Context) error { return doubt }}, store: store, view: view}

	const day = 24 * time.Hour
	manifests, now := filepath.Join(dir, "teams", "red", "snapshots"), time.Now()
	require.NoError(t, os.MkdirAll(manifests, 0o700))
	for name, age := range map[string]time.Duration{"expired": api.Retention + day, "first": 3 * day, "between": 2 * day, "second": day} {
		path := filepath.Join(manifests, name)
		require.NoError(t, errors.Join(os.WriteFile(path, nil, 0o600), os.Chtimes(path, now, now.Add(-age))))
	}
	var installation eventlog.Installation
	for _, age := range []time.Duration{api.Retention + day, 3 * day, day} {
		installation.Lost = append(installation.Lost, eventlog.Period{From: now.Add(-age - time.Hour), Until: now.Add(-age + time.Hour)})
	}
	require.NoError(t, bus.SetInstallation(ctx, installation))
	left := func() (names []string) {
		entries, err := os.ReadDir(manifests)
		require.NoError(t, err)
		for _, entry := range entries {
			names = append(names, entry.Name())
		}
		return names
	}

	require.ErrorIs(t, s.collect(ctx, "red"), doubt)
	assert.Len(t, left(), 4)
	doubt = nil
	require.NoError(t, s.collect(ctx, "red"))
	assert.Equal(t, []string{"first", "second"}, left())

	alarms := 0
	s.alarms.Range(func(any, any) bool { alarms++; return true })
	assert.Equal(t, 2, alarms, "each is collected when its time is over")
	s.collectAt("red", now)
	assert.Eventually(t, func() bool { return len(view.claimDirty()) == 1 }, time.Minute, time.Millisecond)
}
