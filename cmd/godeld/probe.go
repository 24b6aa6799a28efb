package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

func probe(ctx context.Context, config stack.Config) error {
	if err := config.Home.Create(); err != nil {
		return err
	}
	// The trial must be on the file system that sandboxes will be on.
	dir, err := os.MkdirTemp(config.Home.Path("run"), "probe-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	nodes := make([]api.Node, 1, 2)
	nodes[0], err = describe(ctx, worktree.Open, config.Node, driver.Settings{Dir: dir, Guest: config.Guest})
	if err == nil && wantsVMs(config) {
		nodes = nodes[:2]
		nodes[1], err = describe(ctx, vmConfig(config).Open, config.Node+stack.VMNode, driver.Settings{Dir: filepath.Join(dir, "vm"), Guest: config.Guest})
	}
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(nodes)
}

func describe(ctx context.Context, open driver.Factory, name string, settings driver.Settings) (api.Node, error) {
	backend, err := open(ctx, settings)
	if err != nil {
		return api.Node{}, err
	}
	defer backend.Close()
	found := backend.Describe()
	return api.Node{Name: name, Backend: found.Backend, Capabilities: found.Capabilities, Pressure: backend.Pressure()}, nil
}
