package guest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestMadeUpAddressesAreBounded(t *testing.T) {
	var table names
	first := table.address("first.test")
	assert.Equal(t, first, table.address("first.test"))
	for index := range 10 * maxNames {
		name := fmt.Sprint(index, ".test")
		address := table.address(name)
		require.True(t, fakeIPRange.Contains(address))
		require.Equal(t, name, table.host(address))
	}
	assert.Len(t, table.addresses, maxNames)
	assert.Len(t, table.byAddress, maxNames)
	assert.Equal(t, first.String(), table.host(first))
}
