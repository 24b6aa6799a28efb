//go:build !linux

package cgroup

import "errors"

func moveAsItsUser(_, _, _ string) error { return errors.ErrUnsupported }
