//go:build linux && amd64

package qemu

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

// Save has QEMU migrate into a socket, and takes the RAM out of that stream. QEMU can leave RAM in
// its file only if it shares that file, which a clone does not.
func (q *QEMU) Save(ctx context.Context, machine monitor.Machine, image monitor.Image) error {
	ours, theirs, err := jail.SocketPair(syscall.SOCK_STREAM)
	if err != nil {
		return err
	}
	defer ours.Close()
	defer theirs.Close()
	defer context.AfterFunc(ctx, func() { _ = ours.Close() })()
	return withQMP(ctx, machine, func(q *qmp) error {
		if err := errors.Join(
			q.run("getfd", object{"fdname": "image"}, theirs, nil), theirs.Close(),
			q.run("migrate-set-parameters", object{"max-bandwidth": int64(1) << 40}, nil, nil),
			q.run("migrate", object{"uri": "fd:image"}, nil, nil),
		); err != nil {
			return err
		}
		splitErr := writeImage(ours, image, int64(machine.RAM))
		_ = ours.Close()
		for {
			var progress struct{ Status string }
			switch err := q.run("query-migrate", object{}, nil, &progress); {
			case err != nil, progress.Status == "completed":
				return errors.Join(splitErr, err)
			case progress.Status == "failed", progress.Status == "cancelled":
				return errors.Join(splitErr, errors.New("QEMU could not save the VM"))
			}
			time.Sleep(time.Millisecond)
		}
	})
}

func writeImage(stream io.Reader, image monitor.Image, size int64) error {
	ram, err := os.OpenFile(image.RAM, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	s := splitter{from: bufio.NewReaderSize(stream, 256<<10), ram: ram, size: size}
	if err := errors.Join(ram.Truncate(size), s.split(), ram.Close()); err != nil {
		return fmt.Errorf("saving the VM's memory: %w", err)
	}
	return os.WriteFile(image.Devices, s.devices, 0o600)
}

// The parts of a migration stream, from QEMU's migration/savevm.c and migration/ram.c.
const (
	sectionStart, sectionPart, sectionEnd = 0x01, 0x02, 0x03
	configuration, sectionFooter          = 0x07, 0x7e

	flagZero, flagSizes, flagPage, flagEnd, flagSameBlock, flagFlush = 0x02, 0x04, 0x08, 0x10, 0x20, 0x200

	pageSize = 4096
	ramBlock = "ram"
	// maxDevices is far more than devices and firmware take.
	maxDevices = 16 << 20
)

// splitter writes the pages of the main RAM to a file, and keeps the rest as a stream that QEMU loads.
// The first error stops it.
type splitter struct {
	from    *bufio.Reader
	devices []byte
	err     error

	ram  *os.File
	size int64
	// block is the one that the last page was in. run has the adjacent pages from runAt on.
	block string
	run   []byte
	runAt int64
}

// take returns bytes that are valid until the next call, and zeros after an error.
func (s *splitter) take(count int) []byte {
	if s.err == nil {
		var data []byte
		if data, s.err = s.from.Peek(count); s.err == nil {
			_, _ = s.from.Discard(count)
			return data
		}
	}
	return make([]byte, min(count, pageSize))
}

func (s *splitter) keep(count int) []byte {
	data := s.take(count)
	if s.devices = append(s.devices, data...); len(s.devices) > maxDevices {
		s.fail("it is too long")
	}
	return data
}

func (s *splitter) fail(why string) {
	if s.err == nil {
		s.err = fmt.Errorf("QEMU's stream cannot be read: %s", why)
	}
}

func (s *splitter) keepName() string { return string(s.keep(int(s.keep(1)[0]))) }

func (s *splitter) split() error {
	const magicAndVersion, sectionID = 8, 4
	for s.keep(magicAndVersion); s.err == nil; {
		switch kind := s.keep(1)[0]; kind {
		case configuration:
			s.keep(int(binary.BigEndian.Uint32(s.keep(4))))
		case sectionFooter:
			s.keep(sectionID)
		case sectionStart:
			if s.keep(sectionID); s.keepName() != ramBlock {
				s.fail("something other than RAM is sent in parts")
			}
			const instanceAndVersion = 8
			s.keep(instanceAndVersion)
			s.pages()
		case sectionPart, sectionEnd:
			s.keep(sectionID)
			s.pages()
		default:
			s.flush()
			rest, err := io.ReadAll(io.LimitReader(s.from, maxDevices))
			s.devices = append(s.devices, rest...)
			return errors.Join(s.err, err)
		}
	}
	return s.err
}

func (s *splitter) pages() {
	for s.err == nil {
		header := binary.BigEndian.Uint64(s.take(8))
		at, flags := int64(header&^(pageSize-1)), header&(pageSize-1)
		switch flags &^ flagSameBlock {
		case flagEnd, flagFlush:
			if s.devices = binary.BigEndian.AppendUint64(s.devices, header); flags == flagEnd {
				return
			}
		case flagSizes:
			s.sizes(at)
		case flagZero, flagPage:
			if flags&flagSameBlock == 0 {
				s.block = string(s.take(int(s.take(1)[0])))
			}
			// The other blocks are firmware, which has done its work.
			data := s.take(map[bool]int{true: pageSize, false: 1}[flags&flagPage != 0])
			if s.block == ramBlock && flags&flagPage != 0 {
				s.page(at, data)
			}
		default:
			s.fail(fmt.Sprintf("a page has the flags %#x", flags))
		}
	}
}

// sizes lists only the main RAM, since a machine that loads has no kernel to boot and so less firmware.
func (s *splitter) sizes(total int64) {
	for total > 0 && s.err == nil {
		s.take(int(s.take(1)[0]))
		total -= int64(binary.BigEndian.Uint64(s.take(8)))
	}
	s.devices = binary.BigEndian.AppendUint64(s.devices, uint64(s.size)|flagSizes)
	s.devices = binary.BigEndian.AppendUint64(append(append(s.devices, byte(len(ramBlock))), ramBlock...), uint64(s.size))
}

func (s *splitter) page(at int64, data []byte) {
	if at < 0 || at >= s.size {
		s.fail("a page lies outside the RAM")
	}
	if at != s.runAt+int64(len(s.run)) || len(s.run) >= 1<<20 {
		s.flush()
		s.runAt = at
	}
	s.run = append(s.run, data...)
}

func (s *splitter) flush() {
	if s.err == nil {
		_, s.err = s.ram.WriteAt(s.run, s.runAt)
	}
	s.run = s.run[:0]
}
