package node

import (
	"context"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// openSystemTimeout allows for a first look through all the folders of a slow disk.
const openSystemTimeout = 10 * time.Minute

// machine is the guestclient.Machine of one instance.
type machine struct {
	driver driver.Driver
	name   string
}

func (m machine) OpenSystem() error {
	opener, ok := m.driver.(driver.SystemOpener)
	if !ok {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), openSystemTimeout)
	defer cancel()
	return opener.OpenSystem(ctx, m.name)
}

func (m machine) CheckRoom(path string, bytes int64) error {
	reserver, ok := m.driver.(driver.Reserver)
	if !ok {
		return nil
	}
	if err := reserver.CheckRoom(m.name, path, bytes); err != nil {
		return api.Errorf(api.CodeExhausted, "%v", err)
	}
	return nil
}
