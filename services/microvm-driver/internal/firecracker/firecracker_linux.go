// Package firecracker runs microVMs with Firecracker, each inside Firecracker's own jailer.
//
// A machine's files have the same names in every jail, because an image refers to them by name.
// The jail's folder belongs to the jailed process, so nothing found in it is trusted.
package firecracker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// Config says which Firecracker to run, and as whom.
type Config struct {
	// Firecracker and Jailer are the programs' paths. By default they are looked for on PATH.
	Firecracker, Jailer string
	// HostID is the uid and gid that machines run as. It must not be root's.
	HostID int
}

// oldestMinor is of 1.8, the first release that describes its devices by ACPI on x86.
const oldestMinor = 8

type vmm struct {
	Config
	signature string
	home      cgroup.Group
}

// New returns a monitor, or says what this host lacks for one. It does not try KVM.
func New(ctx context.Context, config Config) (monitor.Monitor, error) {
	firecracker, err := inspect(ctx, cmp.Or(config.Firecracker, "firecracker"))
	if err != nil {
		return nil, fmt.Errorf("the program firecracker cannot be used: %w", err)
	}
	jailer, err := inspect(ctx, cmp.Or(config.Jailer, "jailer"))
	if err != nil {
		return nil, fmt.Errorf("the program jailer, which comes with Firecracker, cannot be used: %w", err)
	}
	switch {
	case firecracker.major < 1 || firecracker.major == 1 && firecracker.minor < oldestMinor:
		return nil, fmt.Errorf("%s is version %s, but the guest kernel finds its devices by ACPI, which needs Firecracker 1.%d or later",
			firecracker.path, firecracker.version, oldestMinor)
	case jailer.version != firecracker.version:
		return nil, fmt.Errorf("%s is version %s, but must match Firecracker's, %s", jailer.path, jailer.version, firecracker.version)
	case os.Geteuid() != 0:
		return nil, errors.New("the jailer of Firecracker needs root")
	case config.HostID <= 0:
		return nil, errors.New("the jailer of Firecracker needs a user other than root to run machines as")
	}
	config.Firecracker, config.Jailer = firecracker.path, jailer.path
	return &vmm{Config: config, signature: "firecracker " + firecracker.version + " " + processor(), home: cgroup.Own()}, nil
}

// Signature includes the processor, since an image holds the state of one model's registers.
func (v *vmm) Signature() string { return v.signature }

type program struct {
	path, version string
	major, minor  int
}

var versionPattern = regexp.MustCompile(`\bv((\d+)\.(\d+)\.\S+)`)

func inspect(ctx context.Context, name string) (program, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return program{}, err
	}
	if path, err = filepath.Abs(path); err != nil {
		return program{}, err
	}
	// The jailer names a folder after the file that a link leads to.
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return program{}, err
	}
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return program{}, fmt.Errorf("%s --version: %w", path, err)
	}
	match := versionPattern.FindStringSubmatch(string(output))
	if match == nil {
		return program{}, fmt.Errorf("%s --version names no version: %.80q", path, output)
	}
	major, _ := strconv.Atoi(match[2])
	minor, _ := strconv.Atoi(match[3])
	return program{path, match[1], major, minor}, nil
}

func processor() string {
	info, _ := os.ReadFile("/proc/cpuinfo")
	first, _, _ := strings.Cut(string(info), "\n\n")
	traits := []string{runtime.GOARCH}
	for line := range strings.Lines(first) {
		switch key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) {
		case "vendor_id", "cpu family", "model", "CPU implementer", "CPU part":
			traits = append(traits, strings.TrimSpace(value))
		}
	}
	return strings.Join(traits, "/")
}
