package snapstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/driver"
)

func TestSandboxesHaveTheStoreWhereSnapshotsExpectIt(t *testing.T) {
	require.Equal(t, driver.StoreMount, snapstore.StoreMount)
}
