package driver_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

type plain struct {
	driver.Driver
	description driver.Description
}

func (p plain) Describe() driver.Description { return p.description }

func declaring(capabilities api.Capabilities) plain {
	return plain{description: driver.Description{Backend: "mine", Capabilities: capabilities}}
}

type withMemory struct {
	plain
	driver.Snapshotter
	driver.MemoryKeeper
}

type withTeams struct {
	plain
	driver.TeamKeeper
}

type withHeldMemory struct {
	plain
	driver.MemoryHolder
}

func TestCheckNamesEachCapabilityThatADriverCannotKeep(t *testing.T) {
	for want, d := range map[string]driver.Driver{
		"the mine driver declares Capabilities.Snapshots but does not implement driver.Snapshotter": declaring(api.Capabilities{Snapshots: true}),

		"does not implement driver.VolumeKeeper": declaring(api.Capabilities{Volumes: true}),
		"does not implement driver.MemoryKeeper": declaring(api.Capabilities{Memory: true, Snapshots: true, Pause: true}),
		"but not Capabilities.Snapshots":         withMemory{plain: declaring(api.Capabilities{Memory: true, Pause: true})},
		"but not Capabilities.Pause":             withMemory{plain: declaring(api.Capabilities{Memory: true, Snapshots: true})},
		"but not driver.MemoryKeeper":            withHeldMemory{},
		"does not set Description.Fixtures":      withTeams{},
	} {
		assert.ErrorContains(t, driver.Check(d), want)
	}
}

func TestCheckAcceptsADriverThatDeclaresNoMoreThanItImplements(t *testing.T) {
	assert.NoError(t, driver.Check(declaring(api.Capabilities{Pause: true, Images: true, Mounts: true})))
	assert.NoError(t, driver.Check(withMemory{plain: declaring(api.Capabilities{Memory: true, Snapshots: true, Pause: true})}))
	assert.NoError(t, driver.Check(withMemory{}))
	assert.NoError(t, driver.Check(withTeams{plain: plain{description: driver.Description{Fixtures: true}}}))
}
