package vault_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/store/vault"
)

func newSealer(t *testing.T, path, material string) *vault.Sealer {
	sealer, err := vault.NewSealer(path, []byte(material))
	require.NoError(t, err)
	return sealer
}

func TestASealedValueOpensOnlyForItsTeamAndName(t *testing.T) {
	sealer := newSealer(t, filepath.Join(t.TempDir(), "keys"), "first")
	sealed := sealer.Seal("red", "KEY", "value")
	assert.Equal(t, sealed, sealer.Seal("red", "KEY", "value"))
	assert.NotEqual(t, sealed, sealer.Seal("blue", "KEY", "value"))
	value, err := sealer.Open("red", "KEY", sealed)
	require.NoError(t, err)
	assert.Equal(t, "value", value)
	for _, wrong := range [][3]string{{"blue", "KEY", sealed}, {"red", "OTHER", sealed}, {"red", "KEY", sealed[:len(sealed)-4]}, {"red", "KEY", sealed[:12]}} {
		_, err := sealer.Open(wrong[0], wrong[1], wrong[2])
		assert.ErrorContains(t, err, wrong[1])
	}
}

func TestASealedValueOutlivesAChangeOfMaterial(t *testing.T) {
	path := filepath.Join(t.TempDir(), "keys")
	before := newSealer(t, path, "first").Seal("red", "KEY", "old")
	changed, joined := newSealer(t, path, "second"), newSealer(t, filepath.Join(t.TempDir(), "keys"), "second")

	value, err := changed.Open("red", "KEY", before)
	require.NoError(t, err)
	assert.Equal(t, "old", value)
	value, err = joined.Open("red", "KEY", changed.Seal("red", "KEY", "new"))
	require.NoError(t, err)
	assert.Equal(t, "new", value)
	_, err = joined.Open("red", "KEY", before)
	assert.ErrorContains(t, err, "another secret")
}
