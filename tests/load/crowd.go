package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/pkg/api"
)

// few is the crowd that the full one's latency is compared with.
const few = 10

// chores is what a sandbox of the crowd is given to do: a few programs, some reading and writing, and output.
const chores = `git log -1 --oneline && grep -n func dial*.go > /tmp/found && cat /tmp/found dial.go`

// grow adds sandboxes until there are so many, or the host has no room.
func (r *rig) grow(ctx context.Context, crowd []sandbox, size int) ([]sandbox, error) {
	const batch = 25
	for len(crowd) < size {
		if len(crowd) >= few {
			if lacking, err := r.shortage(ctx); err != nil {
				return nil, err
			} else if lacking != "" {
				r.note("The crowd stopped growing at %d, with %s.", len(crowd), lacking)
				break
			}
		}
		added := make([]sandbox, min(batch, size-len(crowd)))
		if err := each(ctx, len(added), 2*runtime.NumCPU(), func(ctx context.Context, index int) (err error) {
			added[index], err = r.spawn(ctx, len(crowd)+index)
			return err
		}); err != nil {
			return nil, err
		}
		crowd = append(crowd, added...)
	}
	return crowd, r.awaitPools(ctx)
}

// shortage leaves room for the commands that are still to run.
func (r *rig) shortage(ctx context.Context) (string, error) {
	if whole, available := hostenv.Memory(); available < whole/3 {
		return "two thirds of the host's memory in use", nil
	}
	if r.backend != "microvm" {
		return "", nil
	}
	// An emulated VM's clock takes CPU time, and guests that are starved of it count as hung.
	if err := errors.Join(r.awaitPools(ctx), rest(ctx, time.Second)); err != nil {
		return "", err
	}
	cores, _, err := r.coresUsed(ctx, 2*time.Second)
	if cores > float64(runtime.NumCPU())/6 {
		return "a sixth of the host's CPU time going to idle VMs", err
	}
	return "", err
}

// coresUsed watches the whole stack, and godeld alone, for that long.
func (r *rig) coresUsed(ctx context.Context, length time.Duration) (all, daemon float64, err error) {
	processes, godeld := r.processes(), r.daemon()
	before, godeldBefore, began := total(processes, process.cpu), godeld.cpu(), time.Now()
	err = rest(ctx, length)
	passed := float64(time.Since(began))
	return float64(total(processes, process.cpu)-before) / passed, float64(godeld.cpu()-godeldBefore) / passed, err
}

func (r *rig) measureCrowd(ctx context.Context) error {
	available := availableMemory()
	var crowd []sandbox
	var curve []latencies
	least := min(few, r.sandboxes)
	for _, size := range slices.Compact([]int{least, max(least, r.sandboxes/4), max(least, r.sandboxes/2), max(least, r.sandboxes*3/4), r.sandboxes}) {
		var err error
		if crowd, err = r.grow(ctx, crowd, size); err != nil {
			return err
		}
		r.progress("%d alive", len(crowd))
		isFull, samples := size == r.sandboxes || len(crowd) < size, r.samples
		if isFull {
			r.measureMemory("Memory per idle sandbox", len(crowd))
		} else if size != least {
			samples = max(samples/4, 1)
		}
		sampled, err := r.sampleLatencies(ctx, crowd, samples)
		if err != nil {
			return err
		}
		if curve = append(curve, sampled); isFull {
			break
		}
	}
	r.row("Live confined sandboxes", fmt.Sprint(len(crowd)), fmt.Sprint(r.sandboxes), len(crowd) == r.sandboxes)
	if err := errors.Join(r.compareLatencies(curve), r.measureChurn(ctx, crowd), r.measureIdleness(ctx, len(crowd))); err != nil {
		return err
	}
	r.note("The host's available memory fell by %s for each sandbox, the kernel's part included.", mebibytes((available-availableMemory())/api.Size(len(crowd))))
	return discardAll(ctx, crowd)
}

func (r *rig) measureMemory(what string, alive int) {
	const most = 4 * api.MiB
	share := total(r.processes(), process.pss) / api.Size(alive)
	r.row(what, fmt.Sprintf("%s (godeld %s)", mebibytes(share), mebibytes(r.daemon().pss()/api.Size(alive))), "4 MiB", share <= most)
}

func mebibytes(size api.Size) string { return fmt.Sprintf("%.2f MiB", float64(size)/float64(api.MiB)) }

func (r *rig) measureIdleness(ctx context.Context, alive int) error {
	r.progress("idle")
	// A guest is not idle until it has given its heap back, some seconds after its last command.
	if err := errors.Join(r.awaitPools(ctx), rest(ctx, r.idle/4)); err != nil {
		return err
	}
	all, daemon, err := r.coresUsed(ctx, r.idle)
	if err != nil {
		return err
	}
	r.row("CPU with all idle", fmt.Sprintf("%.1f%% of a core (godeld %.1f%%)", 100*all, 100*daemon), "10%", all < 0.1)
	r.measureMemory("Memory per idle sandbox after commands", alive)
	return nil
}
