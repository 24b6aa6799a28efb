package firecracker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

const pageSize = 4096

func (v *vmm) Load(ctx context.Context, machine monitor.Machine, image monitor.Image) error {
	return v.start(ctx, machine, func(root chroot) error {
		// Firecracker's private mapping keeps the RAM file for as long as it is needed.
		defer root.remove(loadedDevices, loadedRAM)
		if err := errors.Join(root.share(image.Devices, loadedDevices), root.share(image.RAM, loadedRAM)); err != nil {
			return fmt.Errorf("put the image in the jail: %w", err)
		}
		// Loading only maps the RAM, so a Firecracker that takes this long hangs.
		ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		return root.put(ctx, "load the image", "/snapshot/load", object{
			"snapshot_path": loadedDevices,
			"mem_backend":   object{"backend_type": "File", "backend_path": loadedRAM},
			"resume_vm":     true,
		})
	})
}

// Save copies what Firecracker wrote, because that has no holes, and because Firecracker could
// keep it open and change it under other machines.
func (v *vmm) Save(ctx context.Context, machine monitor.Machine, image monitor.Image) error {
	root := v.chrootOf(machine)
	defer root.remove(savedDevices, savedRAM)
	devices, err := root.create(savedDevices)
	if err != nil {
		return err
	}
	defer devices.Close()
	ram, err := root.create(savedRAM)
	if err != nil {
		return err
	}
	defer ram.Close()
	if err := root.put(ctx, "save the machine", "/snapshot/create", object{
		"snapshot_type": "Full", "snapshot_path": savedDevices, "mem_file_path": savedRAM,
	}); err != nil {
		return err
	}
	if err := copyOut(ctx, devices, image.Devices); err != nil {
		return err
	}
	if err := copyOut(ctx, ram, image.RAM); err != nil {
		return errors.Join(err, os.Remove(image.Devices))
	}
	return nil
}

// copyOut makes a new file, or none.
func copyOut(ctx context.Context, from *os.File, path string) error {
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err := errors.Join(copySparse(ctx, to, from), to.Close()); err != nil {
		_ = os.Remove(path)
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

func copySparse(ctx context.Context, to *os.File, from io.Reader) error {
	buffer := make([]byte, 256*pageSize)
	for offset := int64(0); ctx.Err() == nil; {
		size, err := io.ReadFull(from, buffer)
		switch {
		case errors.Is(err, io.EOF) && offset == 0:
			return errors.New("firecracker wrote nothing")
		case errors.Is(err, io.EOF):
			return to.Truncate(offset)
		case err != nil && !errors.Is(err, io.ErrUnexpectedEOF):
			return err
		}
		if err := writeUsedPages(to, buffer[:size], offset); err != nil {
			return err
		}
		offset += int64(size)
	}
	return ctx.Err()
}

// writeUsedPages makes one write for each run of pages that are not all zeros.
func writeUsedPages(to io.WriterAt, content []byte, offset int64) error {
	var zeros [pageSize]byte
	for start := 0; start < len(content); {
		end := start
		for end < len(content) && !bytes.HasPrefix(content[end:], zeros[:]) {
			end = min(end+pageSize, len(content))
		}
		if end > start {
			if _, err := to.WriteAt(content[start:end], offset+int64(start)); err != nil {
				return err
			}
		}
		start = end + pageSize
	}
	return nil
}
