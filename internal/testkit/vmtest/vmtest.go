// Package vmtest has what tests and benchmarks of real microVMs need from their host.
package vmtest

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/hosttest"
)

// Kernel is where godeld would look for one. It is found before a test changes the environment.
var Kernel = func() string {
	local, _ := home.Find()
	return cmp.Or(os.Getenv("GODEL_VM_KERNEL"), local.Path("kernel"))
}()

// Monitor is emulation unless another is asked for, since a guest can hang in a nested KVM.
var Monitor = cmp.Or(os.Getenv("GODEL_VM_MONITOR"), "qemu-emulated")

// Remedy says how to get what Available looks for.
const Remedy = "on Linux for x86-64, install the package qemu-system-x86 and run `bin/godeld microvm-kernel`"

// Available reports whether the host has a monitor and a guest kernel.
func Available() bool {
	_, kernelErr := os.Stat(Kernel)
	_, qemuErr := exec.LookPath("qemu-system-x86_64")
	return runtime.GOOS == "linux" && runtime.GOARCH == "amd64" && kernelErr == nil && (qemuErr == nil || Monitor == "firecracker")
}

// Require skips a test unless VMs are Available.
func Require(t testing.TB) {
	t.Helper()
	hosttest.Require(t, Available(), "QEMU and a guest kernel", Remedy)
}

// Exclude leaves of the host's system little more than a shell, git, perl and curl need, so that
// its disk takes seconds to make.
func Exclude() []string {
	excluded := []string{"/opt", "/nix", "/usr/local/*/*", "/usr/include", "/usr/src", "/usr/libexec/gcc", "/usr/sbin/*"}
	needed := []string{"x86_64-linux-gnu", "git-core", "git-lfs", "git", "perl", "perl5", "perl-base", "ssl", "ca-certificates", "locale", "terminfo"}
	for _, pattern := range []string{"/usr/lib/*", "/usr/lib/x86_64-linux-gnu/*", "/usr/share/*", "/usr/bin/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			info, err := os.Lstat(path)
			isLarge := err == nil && (info.IsDir() || info.Size() > 5<<20 || filepath.Ext(path) == ".a")
			if (isLarge && !slices.Contains(needed, info.Name())) || path == "/usr/share/locale" {
				excluded = append(excluded, path)
			}
		}
	}
	return excluded
}
