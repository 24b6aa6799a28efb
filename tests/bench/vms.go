package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// vmPool is godeld's default.
const vmPool = 8

// awaitPool returns when the pool is full and its VMs are idle, so that the next sample has a quiet machine.
func (s *stack) awaitPool(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	for last := ""; ctx.Err() == nil; time.Sleep(60 * time.Millisecond) {
		var used []int
		for _, vm := range s.vmStates() {
			stat, _ := os.ReadFile(fmt.Sprint("/proc/", vm.Process.Pid, "/stat"))
			if fields := strings.Fields(string(stat)); len(fields) > userTime {
				ticks, _ := strconv.Atoi(fields[userTime])
				used = append(used, ticks/2)
			}
		}
		now := fmt.Sprint(used)
		if len(used) == vmPool && now == last {
			return nil
		}
		last = now
	}
	return fmt.Errorf("waiting for the pool of VMs: %w", ctx.Err())
}

// userTime is a field of /proc/PID/stat.
const userTime = 13

type vmState struct {
	Process struct{ Pid int }
	Bind    any
}

func (s *stack) vmStates() (states []vmState) {
	paths, _ := filepath.Glob(s.vmDir("instances", "*", "instance.jsonl"))
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		var state vmState
		if json.Unmarshal(content[bytes.LastIndexByte(content, '\n')+1:], &state) == nil {
			states = append(states, state)
		}
	}
	return states
}

func (s *stack) vmDir(parts ...string) string {
	return filepath.Join(s.home, "nodes", "local-vm", "driver", filepath.Join(parts...))
}

func benchVMs(ctx context.Context, r *rig, options options, results *results) (err error) {
	if !vmtest.Available() {
		results.notes = append(results.notes, "No VMs were measured: "+vmtest.Remedy+".")
		return nil
	}
	r.vms, err = r.up(ctx, "vms", "--vm-kernel", vmtest.Kernel, "--vm-monitor=qemu-emulated", "--vm-exclude", strings.Join(vmtest.Exclude(), ","))
	if err != nil {
		return err
	}
	pooled := api.Spawn{Repo: r.repo, Backend: "microvm"}
	unpooled := pooled
	// The pool has only the default limits.
	unpooled.Pids = api.DefaultResources.Pids - 1
	if err := r.vms.awaitPool(ctx); err != nil {
		return err
	}
	bare, err := r.bareQEMU(ctx, unpooled)
	if err != nil {
		return err
	}

	var wasWarm int
	warm := &subject{name: "VM: spawn and exec, warm pool", run: firstCommand(r.vms, pooled, &wasWarm)}
	runc := &subject{name: "runc run, beside those", run: r.runc, prepare: r.vms.awaitPool}
	clone := &subject{name: "VM: spawn and exec, no pool", run: firstCommand(r.vms, unpooled, new(int))}
	restore := &subject{name: "bare QEMU: restore and answer", run: bare.restore}
	boot := &subject{name: "bare QEMU: boot and answer", run: bare.boot}
	if err := errors.Join(
		sample(ctx, []*subject{runc, warm}, options.runs, options.pause), r.vms.awaitPool(ctx),
		sample(ctx, []*subject{clone, restore}, max(options.runs/25, 1), options.pause),
		sample(ctx, []*subject{boot}, max(options.slowRuns/4, 1), options.pause),
	); err != nil {
		return err
	}
	results.subjects = append(results.subjects, runc, warm, boot, restore, clone)
	results.targets = append(results.targets, target{warm.name, "100 ms", warm.percentile(95).Seconds() / 0.1, 1})
	results.compare(warm, runc, 2.5)
	results.compare(clone, restore, 2)
	results.compare(clone, boot, 1.0/15)
	dry, err := r.rateThatDrains(ctx, pooled, min(options.runs/3, 32))
	results.notes = append(results.notes, fmt.Sprintf("%d of the VM pool's %d spawns were warm. It ran dry at %.2f a second.", wasWarm, options.runs, dry))
	return errors.Join(err, r.measureCrowd(ctx, pooled, min(options.runs, 100), results))
}

// rateThatDrains is the lowest rate at which one of so many spawns misses the pool, or 0.
func (r *rig) rateThatDrains(ctx context.Context, request api.Spawn, spawns int) (float64, error) {
	for rate := 1.0; rate <= 10 && spawns > vmPool; rate += 0.5 {
		if err := r.vms.awaitPool(ctx); err != nil {
			return 0, err
		}
		var group errgroup.Group
		var missed atomic.Bool
		for sent := 0; sent < spawns && !missed.Load(); sent++ {
			group.Go(func() error {
				var warm int
				_, err := firstCommand(r.vms, request, &warm)(ctx)
				missed.CompareAndSwap(false, warm == 0)
				return err
			})
			time.Sleep(time.Duration(float64(time.Second) / rate))
		}
		if err := group.Wait(); err != nil || missed.Load() {
			return rate, err
		}
	}
	return 0, nil
}

// measureCrowd finds the most private memory that one of many live VMs has, after each has answered.
func (r *rig) measureCrowd(ctx context.Context, request api.Spawn, count int, results *results) error {
	var ids sync.Map
	group, spawning := errgroup.WithContext(ctx)
	group.SetLimit(2)
	for range count {
		group.Go(func() error {
			sandbox, err := r.vms.Spawn(spawning, request, client.SpawnOptions{})
			ids.Store(sandbox.ID, true)
			return err
		})
	}
	err := group.Wait()
	for id := range ids.Range {
		err = errors.Join(err, runTrue(ctx, r.vms, id.(string)))
	}
	var most, total api.Size
	for _, state := range r.vms.vmStates() {
		if state.Bind != nil {
			rollup, readErr := os.ReadFile(fmt.Sprint("/proc/", state.Process.Pid, "/smaps_rollup"))
			private := statusSize(string(rollup), "Private_Clean") + statusSize(string(rollup), "Private_Dirty")
			most, total, err = max(most, private), total+private, errors.Join(err, readErr)
		}
	}
	if err != nil {
		return err
	}
	const allowed = 64 * api.MiB
	name := fmt.Sprintf("%d VMs, private memory: mean %s, most %s", count, (total / api.Size(count)).Rough(), most.Rough())
	results.targets = append(results.targets, target{name, allowed.String(), float64(most) / float64(allowed), 1})
	return nil
}
