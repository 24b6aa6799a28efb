package firecracker

import (
	"context"
	"errors"
	"fmt"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// hardwareArguments replace Firecracker's defaults, which forbid modules and a console. It exits
// on a reset by the keyboard controller, which is all of that device that it has.
const hardwareArguments = "console=ttyS0 reboot=k panic=-1 pci=off i8042.noaux i8042.nomux i8042.dumbkbd godel.link=vsock"

// guestCID is the lowest allowed. Guests can share it, since the host's vsock is not involved.
const guestCID = 3

func (v *vmm) Boot(ctx context.Context, machine monitor.Machine, kernel monitor.Kernel) error {
	return v.start(ctx, machine, func(root chroot) error {
		defer root.remove(kernelFile, initramfsFile)
		if err := errors.Join(root.copyIn(kernel.Image, kernelFile), root.copyIn(kernel.Initramfs, initramfsFile)); err != nil {
			return fmt.Errorf("put the kernel in the jail: %w", err)
		}
		if err := addHardware(ctx, root, machine); err != nil {
			return err
		}
		if err := root.put(ctx, "take the kernel", "/boot-source", object{
			"kernel_image_path": kernelFile, "initrd_path": initramfsFile, "boot_args": hardwareArguments + " " + kernel.Arguments,
		}); err != nil {
			return err
		}
		return root.put(ctx, "boot", "/actions", object{"action_type": "InstanceStart"})
	})
}

func addHardware(ctx context.Context, root chroot, machine monitor.Machine) error {
	if err := root.put(ctx, "set the CPUs and memory", "/machine-config", object{
		"vcpu_count": machine.CPUs, "mem_size_mib": int64((machine.RAM + api.MiB - 1) / api.MiB),
	}); err != nil {
		return err
	}
	for slot, writable := range machine.Writable {
		name := diskName(slot)
		if err := root.put(ctx, "add "+name, "/drives/"+name, object{
			"drive_id": name, "path_on_host": name, "is_read_only": !writable,
			// A root device would be moved to the front, and named on the command line.
			"is_root_device": false,
			// The default ignores the guest's flushes.
			"cache_type": "Writeback",
		}); err != nil {
			return err
		}
	}
	return root.put(ctx, "add the vsock device", "/vsock", object{"guest_cid": guestCID, "uds_path": vsockSocket})
}

func (v *vmm) Swap(ctx context.Context, machine monitor.Machine, slot int) error {
	if slot < 0 || slot >= len(machine.Writable) {
		return fmt.Errorf("the machine has no disk %d", slot)
	}
	root, name := v.chrootOf(machine), diskName(slot)
	if err := root.addDisk(machine, slot); err != nil {
		return fmt.Errorf("put %s in the jail: %w", name, err)
	}
	return root.patch(ctx, "swap "+name, "/drives/"+name, object{"drive_id": name, "path_on_host": name})
}

// Pause has no writes to wait for: the default I/O engine makes them on the thread that pauses.
func (v *vmm) Pause(ctx context.Context, machine monitor.Machine, paused bool) error {
	action, state := "resume", "Resumed"
	if paused {
		action, state = "pause", "Paused"
	}
	return v.chrootOf(machine).patch(ctx, action, "/vm", object{"state": state})
}
