//go:build linux && amd64

package microvm

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"time"

	"godel.dev/godel/internal/base/diskspace"
	"godel.dev/godel/internal/base/sparse"
	"godel.dev/godel/pkg/driver"
)

// lingerTime is how long a snapshot's memory stays unpacked for the next clone. It is not encrypted there.
const lingerTime = 5 * time.Second

// unpacked is a sandbox's memory in files that a monitor can load. They go when it has no users.
type unpacked struct {
	saved
	driver *microvm
	// id and users are guarded by the driver's mutex.
	id    string
	users int
}

func (d *microvm) newUnpacked() (*unpacked, error) {
	dir, err := os.MkdirTemp(d.path(scratchDir), "memory-")
	return &unpacked{saved: saved(dir), driver: d, users: 1}, err
}

// register lets others find it.
func (u *unpacked) register(id string) {
	u.driver.mutex.Lock()
	defer u.driver.mutex.Unlock()
	u.id, u.driver.unpacked[id] = id, u
}

func (u *unpacked) Close() error {
	u.driver.mutex.Lock()
	offered := u.id != ""
	u.driver.mutex.Unlock()
	if !offered {
		return os.RemoveAll(string(u.saved))
	}
	time.AfterFunc(lingerTime, func() {
		u.driver.mutex.Lock()
		u.users--
		unused := u.users == 0
		if unused && u.driver.unpacked[u.id] == u {
			delete(u.driver.unpacked, u.id)
		}
		if u.driver.mutex.Unlock(); unused {
			_ = os.RemoveAll(string(u.saved))
		}
	})
	return nil
}

// unpack returns what the caller must close.
func (d *microvm) unpack(ctx context.Context, memory driver.Memory) (*unpacked, error) {
	for {
		d.mutex.Lock()
		found := d.unpacked[memory.ID]
		if found != nil {
			found.users++
		}
		if d.mutex.Unlock(); found != nil {
			return found, nil
		}
		if _, err := d.once(ctx, "memory "+memory.ID, func(ctx context.Context) (string, error) { return "", d.fetchMemory(ctx, memory) }); err != nil {
			return nil, err
		}
	}
}

func (d *microvm) fetchMemory(ctx context.Context, memory driver.Memory) error {
	fetched, err := d.newUnpacked()
	if err != nil {
		return err
	}
	defer fetched.Close()
	packed, err := memory.Open(ctx)
	if err != nil {
		return err
	}
	defer packed.Close()
	claim := diskspace.Claim{Dir: d.Dir}
	if _, err = fetched.ReadFrom(io.TeeReader(packed, claim.Writer(io.Discard))); err != nil {
		return err
	}
	fetched.register(memory.ID)
	return nil
}

// Packed memory is packedMagic, and then for each of the devices, the RAM and the disk: its size, and
// the length, offset and bytes of each part that is no hole, and a length of 0. Numbers have 64 bits,
// lowest byte first. The memory of a VM that sleeps has a disk of size 0.
const packedMagic = "godel memory 1\n"

func (u *unpacked) files() []string { return []string{u.image().Devices, u.image().RAM, u.ownDisk()} }

// WriteTo does not count the bytes.
func (u *unpacked) WriteTo(to io.Writer) (int64, error) {
	buffered := bufio.NewWriterSize(to, 256<<10)
	if _, err := buffered.WriteString(packedMagic); err != nil {
		return 0, err
	}
	for _, path := range u.files() {
		if err := packFile(buffered, path); err != nil {
			return 0, errors.Join(err, buffered.Flush())
		}
	}
	return 0, buffered.Flush()
}

func packFile(to io.Writer, path string) error {
	numbers := func(values ...int64) error { return binary.Write(to, binary.LittleEndian, values) }
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return numbers(0, 0)
	} else if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	return errors.Join(err, numbers(size), sparse.Extents(file, size, func(at, size int64) error {
		err := numbers(size, at)
		if err != nil {
			return err
		}
		_, err = io.CopyN(to, io.NewSectionReader(file, at, size), size)
		return err
	}), numbers(0))
}

// ReadFrom does not count the bytes.
func (u *unpacked) ReadFrom(from io.Reader) (int64, error) {
	buffered, magic := bufio.NewReaderSize(from, 256<<10), make([]byte, len(packedMagic))
	if _, err := io.ReadFull(buffered, magic); err != nil {
		return 0, err
	}
	if string(magic) != packedMagic {
		return 0, errors.New("the memory was saved by a later version of Godel")
	}
	for _, path := range u.files() {
		if err := unpackFile(buffered, path); err != nil {
			return 0, err
		}
	}
	return 0, nil
}

func unpackFile(from io.Reader, path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	number := func() (value int64) {
		if err == nil {
			err = binary.Read(from, binary.LittleEndian, &value)
		}
		return value
	}
	size := number()
	for length := number(); length > 0 && err == nil; length = number() {
		if at := number(); err == nil {
			_, err = io.CopyN(io.NewOffsetWriter(file, at), from, length)
		}
	}
	return errors.Join(err, file.Truncate(size), file.Close())
}
