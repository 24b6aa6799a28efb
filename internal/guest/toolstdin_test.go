package guest_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

// slowTool answers when it has read its input, and removes the file "part" once that is there.
func slowTool() int {
	if _, err := io.Copy(os.Stdout, os.Stdin); err != nil {
		return 1
	}
	for os.Remove("part") != nil {
		time.Sleep(time.Millisecond)
	}
	return 0
}

// hangingUp is a caller that leaves at the first byte of its answer.
type hangingUp struct{}

func (hangingUp) Write([]byte) (int, error) { return 0, context.Canceled }

func TestAToolMayTidyUpAfterItsCallerHasGone(t *testing.T) {
	s := start(t)
	require.ErrorIs(t, s.Sync(s.ctx, strings.NewReader("a whole request"), hangingUp{}), context.Canceled)
	s.run(api.Exec{Command: shell("touch part")})
	assert.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NoFileExists(c, filepath.Join(s.workspace, "part"))
	}, time.Minute, 10*time.Millisecond)
}
