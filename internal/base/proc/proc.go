// Package proc refers to a process across restarts of its parent, never mistaking another that
// has been given the same pid.
package proc

import (
	"context"
	"errors"
	"os"
	"syscall"
)

// ID names one process for ever. Its zero value names none.
type ID struct {
	Pid int `json:"pid"`
	// Birth tells processes with the same pid apart.
	Birth string `json:"birth"`
}

// Identify returns the ID of a living process.
func Identify(pid int) (ID, error) {
	birth, err := birthOf(pid)
	return ID{pid, birth}, err
}

// Alive reports whether the process still runs. A zombie does not.
func (id ID) Alive() bool {
	birth, err := birthOf(id.Pid)
	return err == nil && birth == id.Birth
}

// End sends a signal and returns when the process is gone.
func (id ID) End(ctx context.Context, signal syscall.Signal) error {
	if id.Pid <= 0 {
		return nil
	}
	err := id.end(ctx, signal)
	if errors.Is(err, syscall.ESRCH) || errors.Is(err, os.ErrNotExist) {
		return nil
	}
	return err
}
