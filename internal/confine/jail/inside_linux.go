package jail

import (
	"errors"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/confine/cgroup"
)

// Inside is a jailer in the calling process, for the init of a VM. It takes over the process's
// working directory, and the caller reaps the guests.
type Inside struct{ server server }

// StartInside builds the template from the VM's own root.
func StartInside(guest, stage string, links map[string]string) (*Inside, error) {
	j := &Inside{server{Config: Config{Guest: guest, Stage: stage, Links: links, OwnKernel: true, ShowsOpt: true}}}
	var err error
	j.server.template, err = buildTemplate(j.server.Config)
	return j, err
}

// Launch is as a Jailer's. Attach then works for this guest's Account.
func (j *Inside) Launch(group cgroup.Group, account Account, files Files) (int, error) {
	j.server.account = account
	return j.server.launch(group, account, files.descriptors(), 0)
}

// Attach is as a Jailer's.
func (j *Inside) Attach(pid int, mounts []Mount) error { return j.server.attach(pid, mounts) }

// Detach undoes an Attach that brought no root.
func (*Inside) Detach(pid int, targets []string) error {
	return inMountNamespace(pid, func() (err error) {
		for _, target := range targets {
			err = errors.Join(err, unix.Unmount(target, 0))
		}
		return err
	})
}
