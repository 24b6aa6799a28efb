package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/yamux"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// bare is QEMU with no jail, bus or workspace, on the files of one of the driver's bases.
type bare struct {
	dir, base, initramfs string
	ram                  int64
	disks                [vmwire.Disks]string
}

// bareQEMU has the driver make a base for a request, and borrows it.
func (r *rig) bareQEMU(ctx context.Context, request api.Spawn) (*bare, error) {
	before, _ := filepath.Glob(r.vms.vmDir("bases", "*"))
	sandbox, err := r.vms.Spawn(ctx, request, client.SpawnOptions{})
	if err != nil {
		return nil, err
	}
	bases, _ := filepath.Glob(r.vms.vmDir("bases", "*"))
	bases = slices.DeleteFunc(bases, func(base string) bool { return slices.Contains(before, base) })
	records, _ := filepath.Glob(r.vms.vmDir("..", "sandboxes", sandbox.ID+".*"))
	if len(bases) != 1 || len(records) != 1 {
		return nil, errors.New("the VM's base was not found")
	}
	b := &bare{dir: filepath.Join(r.dir, "qemu"), base: bases[0], initramfs: r.vms.vmDir("scratch", "initramfs")}
	errs := []error{os.Mkdir(b.dir, 0o700)}
	for slot := range b.disks {
		b.disks[slot] = filepath.Join(b.dir, fmt.Sprint("disk", slot))
		if slot != vmwire.OwnDisk {
			errs = append(errs, os.Link(r.vms.vmDir("instances", filepath.Ext(records[0])[1:], filepath.Base(b.disks[slot])), b.disks[slot]))
		}
	}
	ram, err := os.Stat(filepath.Join(b.base, "ram"))
	if err == nil {
		b.ram = ram.Size()
	}
	_, stopErr := r.vms.Stop(ctx, sandbox.ID, atOnce)
	return b, errors.Join(append(errs, err, stopErr)...)
}

func (b *bare) restore(ctx context.Context) (time.Duration, error) {
	return b.run(ctx, "-object", fmt.Sprintf("memory-backend-file,id=ram,size=%d,share=off,mem-path=%s/ram", b.ram, b.base), "-incoming", "fd:3")
}

func (b *bare) boot(ctx context.Context) (time.Duration, error) {
	const arguments = "quiet pci=off audit=0 apparmor=0 cryptomgr.notests console=ttyS0 reboot=t panic=-1 norandmaps mitigations=off init_on_alloc=0 highres=off no_timer_check tsc=reliable tsc_early_khz=2000000"
	return b.run(ctx, "-object", fmt.Sprint("memory-backend-ram,id=ram,size=", b.ram),
		"-kernel", filepath.Join(vmtest.Kernel, "vmlinux"), "-initrd", b.initramfs, "-append", arguments)
}

// run times from QEMU's start to the init's answer to one call, which sets the clock.
func (b *bare) run(ctx context.Context, more ...string) (time.Duration, error) {
	arguments := strings.Fields(fmt.Sprintf(`-nodefaults -no-user-config -display none -no-reboot -M microvm,rtc=on,pit=off,memory-backend=ram -m %dB
		-accel tcg,tb-size=128 -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+arat -serial null
		-global virtio-mmio.force-legacy=off -global migration.store-global-state=off`, b.ram))
	for slot, path := range b.disks {
		writable := slot == vmwire.OwnDisk || slot == vmwire.RescueDisk
		arguments = append(arguments, "-blockdev", fmt.Sprintf("file,node-name=d%d,locking=off,drop-cache=off,read-only=%t,filename=%s", slot, !writable, path),
			"-device", fmt.Sprintf("virtio-blk-device,drive=d%d,queue-size=128,num-queues=1", slot))
	}
	devices, err := os.Open(filepath.Join(b.base, "devices"))
	if err := errors.Join(err, os.RemoveAll(b.disks[0]), sparse.Copy(b.disks[0], filepath.Join(b.base, "disk"))); err != nil {
		return 0, err
	}
	defer devices.Close()
	files, lines := []*os.File{devices}, []net.Conn{}
	arguments = append(arguments, "-device", "virtio-serial-device,max_ports=5")
	for port := 1; port <= 4; port++ {
		line, listener, err := connectedAhead(filepath.Join(b.dir, "line"))
		if err != nil {
			return 0, err
		}
		defer line.Close()
		defer listener.Close()
		files, lines = append(files, listener), append(lines, line)
		arguments = append(arguments, "-chardev", fmt.Sprintf("socket,id=c%d,fd=%d,server=on,wait=off", port, 3+port), "-device", fmt.Sprintf("virtserialport,chardev=c%d,nr=%[1]d", port))
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	command := exec.CommandContext(ctx, "qemu-system-x86_64", append(arguments, more...)...)
	command.ExtraFiles, command.Stderr = files, os.Stderr
	began := time.Now()
	if err = command.Start(); err == nil {
		err = greet(ctx, lines[0], lines[1])
	}
	took := time.Since(began)
	cancel()
	_ = command.Wait()
	return took, err
}

// connectedAhead returns a connection that waits to be accepted from the listener.
func connectedAhead(path string) (net.Conn, *os.File, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, nil, err
	}
	defer listener.Close()
	conn, dialErr := net.Dial("unix", path)
	file, err := listener.File()
	return conn, file, errors.Join(dialErr, err)
}

func greet(ctx context.Context, bell, data net.Conn) error {
	conn, err := vmwire.DialSerial(ctx, bell, data)
	if err != nil {
		return err
	}
	session, err := yamux.Client(conn, guestwire.SessionConfig())
	if err != nil {
		return err
	}
	defer session.Close()
	stream, err := session.Open()
	if err != nil {
		return err
	}
	request := vmwire.Request{Operation: vmwire.OpGreet, Now: time.Now().UnixNano()}
	return errors.Join(frame.NewWriter(stream).WriteJSON(frame.Header, request), guestwire.ReadSmall(stream, new(vmwire.Reply)))
}
