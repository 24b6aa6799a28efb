package hostenv

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestTheDefaultsFitASmallHost(t *testing.T) {
	small := api.Resources{CPU: api.Core, Memory: api.GiB, Disk: 900 * api.MiB, Pids: 1000}
	var jail, large api.Capabilities
	vm := api.Capabilities{Defaults: api.Resources{Memory: 512 * api.MiB}}
	fit(&jail, small)
	fit(&vm, small)
	fit(&large, api.Resources{CPU: 64 * api.Core, Memory: 256 * api.GiB, Disk: 1000 * api.GiB})
	assert.Equal(t, small, jail.DefaultResources())
	assert.Equal(t, 512*api.MiB, vm.DefaultResources().Memory)
	assert.Zero(t, large.Defaults)
}
