//go:build !linux

package jail

import (
	"errors"
	"os"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/pkg/driver"
)

var errNotLinux = errors.New("confinement needs Linux")

// Jailer exists only on Linux.
type Jailer struct{}

// Start fails on this platform.
func Start(Config) (*Jailer, error) { return nil, errNotLinux }

// Launch fails on this platform.
func (*Jailer) Launch(cgroup.Group, Account, Files, int) (int, error) { return 0, errNotLinux }

// Run fails on this platform.
func (*Jailer) Run([]string, *os.File, *os.File, *os.File) error { return errNotLinux }

// ShowsOwners is false on this platform.
func (*Jailer) ShowsOwners(string) bool { return false }

// Attach fails on this platform.
func (*Jailer) Attach(int, []Mount) error { return errNotLinux }

// Close does nothing on this platform.
func (*Jailer) Close() {}

// Serve fails on this platform.
func Serve() error { return errNotLinux }

// Enter fails on this platform.
func Enter(Boot, Supervisor) (Hooks, error) { return Hooks{}, errNotLinux }

// HostID is 0 on this platform.
func HostID() int { return 0 }

// OtherIDs fails on this platform.
func OtherIDs() (driver.HostIDs, error) { return driver.HostIDs{}, errNotLinux }

// Explain says what to do on this platform.
func Explain(err error) string { return err.Error() + "; run Godel on a Linux host or in a Linux VM" }

// Exec fails on this platform.
func Exec(Boot, *os.File) error { return errNotLinux }
