package ociimage

import (
	"fmt"

	"godel.dev/godel/internal/base/account"
)

// ResolveUser reads a USER setting.
func ResolveUser(setting string, read func(name string) (string, error)) (user account.User, err error) {
	var tables account.Tables
	if tables.Passwd, err = read("/etc/passwd"); err != nil {
		return user, err
	}
	if user, err = tables.Resolve(setting); err == nil {
		return user, nil
	}
	// Looking for a file can take reading every layer.
	if tables.Group, err = read("/etc/group"); err != nil {
		return user, err
	}
	if user, err = tables.Resolve(setting); err != nil {
		return user, fmt.Errorf("its USER is %q, but its %w", setting, err)
	}
	return user, nil
}
