package natsd

import (
	"errors"
	"os"
	"syscall"
)

func allocate(file *os.File, size int64) error {
	if err := syscall.Fallocate(int(file.Fd()), 0, 0, size); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return writeNoise(file, size)
}
