//go:build linux && amd64

package microvm

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

const (
	allowedMisses = 3
	maxConsole    = 1 << 20
)

// watch ends the VMs that have stopped answering, and tidies up.
func (d *microvm) watch() {
	probes, prunes := time.NewTicker(d.config.Probe), time.NewTicker(unusedFor/4)
	defer probes.Stop()
	defer prunes.Stop()
	for {
		select {
		case <-d.life.Done():
			return
		case <-prunes.C:
			d.workers.Go(d.prune)
		case <-probes.C:
			for _, in := range d.all() {
				if now := in.copyState(); now.Bind != nil && now.Process.Alive() {
					d.workers.Go(func() { d.probe(in) })
				}
			}
		}
	}
}

func (d *microvm) probe(in *instance) {
	console := monitor.Machine{Dir: in.dir}.ConsolePath()
	if info, err := os.Stat(console); err == nil && info.Size() > maxConsole {
		_ = os.Truncate(console, 0)
	}
	process := in.copyState().Process
	if d.askStatus(d.life, in) == nil {
		in.misses.Store(0)
		return
	}
	// One that is being saved cannot answer.
	if d.life.Err() != nil || !in.stopping.TryLock() {
		return
	}
	defer in.stopping.Unlock()
	if in.misses.Add(1) < allowedMisses || in.copyState().Process != process || !process.Alive() {
		return
	}
	_ = in.store(func(s *state) { s.Hung = true })
	if err := in.kill(d.life); err != nil {
		slog.Error("a VM that hangs was not ended", "instance", in.name, "error", err)
	}
}

func (d *microvm) askStatus(ctx context.Context, in *instance) error {
	ctx, cancel := context.WithTimeout(ctx, d.config.Probe)
	defer cancel()
	reply, err := d.call(ctx, in, vmwire.Request{Operation: vmwire.OpStatus})
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.hits.Untouched = false; err == nil {
		in.hits = reply
	}
	return err
}

// Inspect has to go by the VM's word for its limits. That can mislead only the sandbox's own team.
func (d *microvm) Inspect(ctx context.Context, name string) (driver.Status, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.Status{}, err
	}
	answered := in.isLinked() && d.askStatus(ctx, in) == nil
	in.mutex.Lock()
	now, hits := in.state, in.hits
	in.mutex.Unlock()
	status := driver.Status{
		Alive: answered || now.Process.Alive(), Bound: in.isBound(),
		Untouched: answered && hits.Untouched && !now.Inherited && !exists(in.path(workFile)),
		Hits:      map[api.Reason]int{api.ReasonOutOfMemory: hits.OutOfMemory, api.ReasonProcessLimit: hits.RefusedForks, api.ReasonDiskLimit: hits.DiskFull},
		Files:     "the folder workspace of the ext4 image " + in.workPath(),
	}
	for _, shared := range now.Shares {
		if shared.Size > 0 {
			status.Hits[api.ReasonDiskLimit] += d.quota(shared).Hits()
		}
	}
	if !status.Alive {
		status.Reason, status.Cause = d.whyEnded(in)
	}
	return status, nil
}

func (d *microvm) whyEnded(in *instance) (api.Reason, string) {
	console := in.console()
	_, panicked, hasPanicked := strings.Cut(console, "Kernel panic - not syncing: ")
	switch firstLine, _, _ := strings.Cut(panicked, "\n"); {
	case in.copyState().Hung:
		return api.ReasonGuestHung, fmt.Sprintf("the VM gave no sign of life for %s, and was ended", allowedMisses*d.config.Probe)
	case hasPanicked:
		return api.ReasonKernelPanic, fmt.Sprintf("the VM's kernel panicked: %.200q", strings.TrimSpace(firstLine))
	case strings.Contains(console, vmwire.GuestGone):
		return api.ReasonLost, "the VM's guest has exited, as it does when a command shuts the VM down"
	}
	return api.ReasonMonitorDied, "the VM's monitor is gone; it crashed or was killed, or its host restarted"
}
