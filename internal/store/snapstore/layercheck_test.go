package snapstore

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestADamagedLayerIsMadeAgain(t *testing.T) {
	for name, damage := range map[string]func(root string) error{
		"emptied": func(root string) error { return os.Truncate(root+"/dir/file", 0) },
		"missing": func(root string) error { return os.Remove(root + "/dir/file") },
		"added":   func(root string) error { return os.WriteFile(root+"/dir/other", nil, 0o600) },
		"kind":    func(root string) error { return errors.Join(os.Remove(root+"/empty"), os.Mkdir(root+"/empty", 0o700)) },
		"id":      func(root string) error { return os.Truncate(filepath.Join(root, "..", layerIDFile), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			f, dir := newFixture(t), files{"dir/file": noise(1, 1000), "empty": "", "kept": "1"}.dir(t)
			f.capture("s", plain(dir))
			made := f.layers("s")
			mounted, err := os.OpenRoot(made[0])
			require.NoError(t, err)
			defer mounted.Close()
			require.NoError(t, damage(made[0]))

			f = f.restarted()
			require.Equal(t, made, f.layers("s"))
			requireSame(t, dir, made[0])
			id, _ := f.madeFrom(made[0])
			require.Equal(t, f.tree("s").Layers[0], id)
			require.NoError(t, f.Prune(made, time.Hour))
			_, err = mounted.Stat("kept")
			require.NoError(t, err)
		})
	}
}

func TestAWholeLayerIsCheckedOnce(t *testing.T) {
	f, dir := newFixture(t), manyFiles(1, 60, 1000).dir(t)
	require.NoError(t, os.Symlink("nowhere", dir+"/link"))
	f.capture("s", plain(dir))
	f.layers("s")
	f = f.restarted()
	f.layers("s")
	f.layers("s")
	require.Equal(t, 1, f.spy.count("get objects"), "the listing")
}
