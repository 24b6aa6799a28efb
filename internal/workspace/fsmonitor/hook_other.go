//go:build !linux

package fsmonitor

import (
	"errors"
	"io"
)

// Hook is only for Linux's overlays.
func Hook([]string, io.Writer) error { return errors.ErrUnsupported }
