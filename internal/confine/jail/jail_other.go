//go:build !linux

package jail

import (
	"errors"
	"os"

	"godel.dev/godel/internal/confine/cgroup"
)

var errNotLinux = errors.New("confinement needs Linux")

// Jailer exists only on Linux.
type Jailer struct{}

// Start fails on this platform.
func Start(Config) (*Jailer, error) { return nil, errNotLinux }

// Launch fails on this platform.
func (*Jailer) Launch(cgroup.Group, Account, Files) (int, error) { return 0, errNotLinux }

// Attach fails on this platform.
func (*Jailer) Attach(int, []Mount) error { return errNotLinux }

// Close does nothing on this platform.
func (*Jailer) Close() {}

// Serve fails on this platform.
func Serve() error { return errNotLinux }

// Enter fails on this platform.
func Enter(Boot) (Hooks, error) { return Hooks{}, errNotLinux }

// HostID is 0 on this platform.
func HostID() int { return 0 }

// Explain says what to do on this platform.
func Explain(err error) string { return err.Error() + "; run Godel on a Linux host or in a Linux VM" }

// Exec fails on this platform.
func Exec(Boot, *os.File) error { return errNotLinux }
