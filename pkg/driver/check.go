package driver

import (
	"errors"
	"fmt"
)

// Check returns an error if a driver's Description promises what its methods cannot do. The node
// calls it at its start. A driver may implement an interface and leave the capability out, as on a
// host that lacks something.
func Check(d Driver) error {
	description := d.Describe()
	declared := description.Capabilities
	var faults []error
	for _, rule := range []struct {
		broken bool
		fault  string
	}{
		{declared.Snapshots && !is[Snapshotter](d), "declares Capabilities.Snapshots but does not implement driver.Snapshotter"},
		{declared.Volumes && !is[VolumeKeeper](d), "declares Capabilities.Volumes but does not implement driver.VolumeKeeper"},
		{declared.Memory && !is[MemoryKeeper](d), "declares Capabilities.Memory but does not implement driver.MemoryKeeper"},
		{declared.Memory && !declared.Snapshots, "declares Capabilities.Memory but not Capabilities.Snapshots"},
		{declared.Memory && !declared.Pause, "declares Capabilities.Memory but not Capabilities.Pause"},
		{is[MemoryHolder](d) && !is[MemoryKeeper](d), "implements driver.MemoryHolder but not driver.MemoryKeeper"},
		{is[TeamKeeper](d) && !description.Fixtures, "implements driver.TeamKeeper but does not set Description.Fixtures"},
	} {
		if rule.broken {
			faults = append(faults, fmt.Errorf("the %s driver %s", description.Backend, rule.fault))
		}
	}
	return errors.Join(faults...)
}

func is[Interface any](d Driver) bool {
	_, implements := d.(Interface)
	return implements
}
