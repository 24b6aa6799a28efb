package stack

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"godel.dev/godel/pkg/driver"
)

// Halt ends the processes of the drivers' sandboxes and keeps their files, which the next start saves. It
// needs neither the log nor room on the disk, and is what `godel down` falls back on.
func Halt(ctx context.Context, config Config, drivers ...Service) (err error) {
	config.reserve().MakeRoom(0)
	for _, service := range drivers {
		err = errors.Join(err, service(ctx, &Stack{Config: config, role: everything, halting: true}, nil))
	}
	return err
}

func (s *Stack) haltNode(ctx context.Context, backend driver.Factory, name string) error {
	opened, err := backend(ctx, driver.Settings{Node: name, Dir: filepath.Join(s.Home.NodeDir(name), "driver"), Guest: s.Guest, Private: s.private(), Shared: s.shared})
	if err != nil {
		return err
	}
	defer opened.Close()
	instances, err := opened.List(ctx)
	for _, instance := range instances {
		if failed := opened.Kill(ctx, instance); failed != nil {
			err = errors.Join(err, fmt.Errorf("instance %s: %w", instance, failed))
		}
	}
	return err
}
