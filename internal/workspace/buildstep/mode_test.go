package buildstep

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestChangeModeAgreesWithChmod(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, change := range []string{"755", "0644", "a+x", "u=rwX,go=rX", "go-rwx", "g=u", "a=", "u+s", "ug+w-r", "o=g,a+X"} {
		for _, mode := range []uint32{0o644, 0o750} {
			require.NoError(t, exec.Command("sh", "-c", fmt.Sprintf(`chmod %o "$0" && chmod %s "$0"`, mode, change), file).Run())
			info, err := os.Stat(file)
			require.NoError(t, err)
			changed, valid := ChangeMode(change, mode, false)
			assert.True(t, valid, change)
			assert.Equal(t, attributesOf(info).Mode, changed, "%s of %o", change, mode)
		}
	}
	for _, change := range []string{"", "u", "rw", "u+q", "17777", "888", "u+x,"} {
		_, valid := ChangeMode(change, 0, false)
		assert.False(t, valid, change)
	}
}
