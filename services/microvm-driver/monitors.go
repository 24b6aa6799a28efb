//go:build linux && amd64

package microvm

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/firecracker"
	"godel.dev/godel/services/microvm-driver/internal/kernel"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
	"godel.dev/godel/services/microvm-driver/internal/qemu"
)

const (
	kvmDevice = "/dev/kvm"
	// trialTime is ten times what a boot takes where KVM works.
	trialTime = 8 * time.Second

	// Huge pages would make each clone copy 2 MiB at a time.
	kernelArguments = "quiet loglevel=1 pci=off audit=0 apparmor=0 cryptomgr.notests rcupdate.rcu_expedited=1 transparent_hugepage=never nomodeset"
)

// prepare chooses the monitor.
func (d *microvm) prepare(ctx context.Context) (whyNoKVM string, err error) {
	if err := d.prepareBoot(); err != nil {
		return "", err
	}
	kinds := []string{d.config.Monitor}
	if whyNoKVM = "the VMs are emulated"; d.config.Monitor == Auto {
		kinds = []string{Firecracker, KVM, Emulated}
	}
	for _, kind := range kinds {
		if d.monitor, err = d.newMonitor(ctx, kind); err == nil && kind != Emulated && d.config.Monitor == Auto {
			err = d.tryKVM(ctx)
		}
		if err == nil {
			d.kind = kind
			return whyNoKVM, nil
		}
		whyNoKVM = err.Error()
	}
	d.monitor = nil
	return "", err
}

func (d *microvm) prepareBoot() error {
	prepared, err := kernel.Open(d.config.Kernel)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("there is no guest kernel in %s; `godeld microvm-kernel` prepares one", d.config.Kernel)
	} else if err != nil {
		return err
	}
	for _, name := range []string{"mkfs.ext4", "/usr/sbin/mkfs.ext4", "/sbin/mkfs.ext4"} {
		if d.mkfs, err = exec.LookPath(name); err == nil {
			break
		}
	}
	if err != nil {
		return errors.New("mkfs.ext4 is missing; install the package e2fsprogs")
	}
	// A monitor opens these as another user, which the folder keeps all others from.
	d.kernel = monitor.Kernel{Image: prepared.Image, Initramfs: d.path("initramfs"), Arguments: kernelArguments}
	var archive bytes.Buffer
	if err := prepared.WriteInitramfs(&archive, d.Guest); err != nil {
		return err
	}
	d.software = fmt.Sprintf("%s %x %s", prepared.Digest, sha256.Sum256(archive.Bytes()), kernelArguments)
	// It is kept from one start to the next, which then needs no room on the disk.
	if kept, _ := os.ReadFile(d.kernel.Initramfs); !bytes.Equal(kept, archive.Bytes()) {
		err = os.WriteFile(d.kernel.Initramfs, archive.Bytes(), 0o600)
	}
	return errors.Join(err, os.Chmod(d.kernel.Initramfs, 0o644))
}

func (d *microvm) newMonitor(ctx context.Context, kind string) (monitor.Monitor, error) {
	config := qemu.Config{}
	switch kind {
	case Firecracker:
		return firecracker.New(ctx, firecracker.Config{HostID: jail.HostID()})
	case KVM:
		var err error
		if config.KVM, err = d.kvmForJail(); err != nil {
			return nil, fmt.Errorf("KVM cannot be used: %w", err)
		}
	case Emulated:
	default:
		return nil, fmt.Errorf("the monitor %q is not one of %s, %s, %s and %s", kind, Auto, Firecracker, KVM, Emulated)
	}
	if d.jailer == nil {
		jailer, err := jail.Start(jail.Config{Guest: d.Guest, Stage: d.path(stageDir), Hidden: d.Hidden(), ShowsOpt: true, HostID: jail.HostID(), Devices: []string{kvmDevice}})
		if err != nil {
			return nil, fmt.Errorf("QEMU cannot be confined: %s", jail.Explain(err))
		}
		d.jailer = jailer
	}
	config.Jailer = d.jailer
	return qemu.New(ctx, config)
}

// kvmForJail returns the device, or for root's jails a copy that their user owns.
func (d *microvm) kvmForJail() (string, error) {
	var stat syscall.Stat_t
	const readAndWrite = 6
	if err := syscall.Access(kvmDevice, readAndWrite); err != nil {
		return "", &fs.PathError{Op: "open", Path: kvmDevice, Err: err}
	}
	if err := syscall.Stat(kvmDevice, &stat); err != nil {
		return "", &fs.PathError{Op: "open", Path: kvmDevice, Err: err}
	}
	if jail.HostID() == 0 {
		return kvmDevice, nil
	}
	copied := d.path(scratchDir, "kvm")
	return copied, errors.Join(syscall.Mknod(copied, syscall.S_IFCHR|0o600, int(stat.Rdev)), os.Chown(copied, jail.HostID(), jail.HostID()))
}

// tryKVM boots a VM, since a guest can hang in a KVM that opens. The verdict lasts until the host restarts.
func (d *microvm) tryKVM(ctx context.Context) error {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	subject, path := string(boot)+d.monitor.Signature()+"\n", d.path(fmt.Sprintf("trial-%x", sha256.Sum256([]byte(d.monitor.Signature())))[:14])
	known, _ := os.ReadFile(path)
	verdict, found := strings.CutPrefix(string(known), subject)
	if !found {
		if err := d.bootTrial(ctx); ctx.Err() != nil {
			return ctx.Err()
		} else if diskspace.IsFull(err) {
			return fmt.Errorf("a trial boot lacked room, so free some and run `godel restart`: %w", err)
		} else if err != nil {
			verdict = fmt.Sprintf("a trial boot in %s failed: %.300s", d.monitor.Signature(), err)
		}
		_ = os.WriteFile(path, []byte(subject+verdict), 0o600)
	}
	if verdict != "" {
		return errors.New(verdict)
	}
	return nil
}

// bootTrial succeeds if the init gets far enough to complain that it has no disks.
func (d *microvm) bootTrial(ctx context.Context) error {
	const name = "trial"
	_ = d.Destroy(ctx, name)
	defer func() { _ = d.Destroy(context.WithoutCancel(ctx), name) }()
	ctx, cancel := context.WithTimeout(ctx, trialTime)
	defer cancel()
	in, err := d.newInstance(name, nil, driver.Shape{Resources: api.Resources{CPU: api.Core, Memory: 128 * api.MiB}})
	if err == nil {
		err = d.start(in, func(machine monitor.Machine) error {
			machine.Writable = nil
			return d.monitor.Boot(ctx, machine, d.kernel)
		})
	}
	for ; err == nil; time.Sleep(20 * time.Millisecond) {
		switch alive := in.copyState().Process.Alive(); {
		case strings.Contains(in.console(), "godel: the VM's init"):
			return nil
		case !alive:
			return in.explain(errors.New("it ended"))
		case ctx.Err() != nil:
			return fmt.Errorf("it hung for %s", trialTime)
		}
	}
	return err
}
