package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/proc"
)

// holdings count what the stack has of each of the held.
type holdings [len(held)]int

var held = [...]string{"processes", "mounts", "cgroups", "descriptors", "goroutines"}

func (r *rig) holdings(ctx context.Context) (holdings, error) {
	r.hangUp()
	processes, descriptors := r.processes(), 0
	for _, holder := range processes {
		open, _ := os.ReadDir(holder.path("fd"))
		descriptors += len(open)
	}
	goroutines, err := r.metric(ctx, "go_goroutines")
	return holdings{len(processes), r.countMounts(processes), len(r.cgroups()), descriptors, goroutines}, err
}

// countMounts counts those below the rig's folder here, and all in the processes' other namespaces.
func (r *rig) countMounts(processes map[int]process) int {
	table, _ := os.ReadFile("/proc/self/mounts")
	own, _ := os.Readlink("/proc/self/ns/mnt")
	count, seen := strings.Count(string(table), " "+r.dir), map[string]bool{own: true}
	for _, holder := range processes {
		if namespace, _ := os.Readlink(holder.path("ns/mnt")); !seen[namespace] {
			table, _ = os.ReadFile(holder.path("mounts"))
			count, seen[namespace] = count+strings.Count(string(table), "\n"), true
		}
	}
	return count
}

// cgroups are the sandboxes', each before its children.
func (r *rig) cgroups() (found []string) {
	drivers, _ := filepath.Glob(filepath.Join(r.home.NodeDir("*"), "driver"))
	var parents []string
	for _, dir := range drivers {
		parents = append(parents, hostenv.CgroupName(dir))
	}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		for _, parent := range parents {
			if err == nil && entry.IsDir() && strings.Contains(path, parent+"/") {
				found = append(found, path)
			}
		}
		return nil
	})
	return found
}

// metric adds up the series of that name.
func (r *rig) metric(ctx context.Context, name string) (sum int, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+r.probes+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	for line := range strings.Lines(string(text)) {
		if strings.HasPrefix(line, name+" ") || strings.HasPrefix(line, name+"{") {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += int(value)
		}
	}
	return sum, err
}

func (r *rig) awaitPools(ctx context.Context) error {
	return poll(ctx, 200*time.Millisecond, func() (bool, error) {
		ready, readyErr := r.metric(ctx, "godel_pool_ready")
		wanted, err := r.metric(ctx, "godel_pool_wanted")
		return ready >= wanted, errors.Join(readyErr, err)
	})
}

// holdingsAtRest waits for full pools, and then for two counts in a row that agree.
func (r *rig) holdingsAtRest(ctx context.Context) (last holdings, err error) {
	if err := r.awaitPools(ctx); err != nil {
		return last, err
	}
	err = poll(ctx, 250*time.Millisecond, func() (bool, error) {
		before := last
		last, err = r.holdings(ctx)
		return last == before, err
	})
	return last, err
}

// measureLeaks compares the stack, without sandboxes again, with what it was before the load.
func (r *rig) measureLeaks(ctx context.Context) error {
	// The gateway keeps its idle connections to a node for a minute.
	deadline := time.Now().Add(75 * time.Second)
	var leaked holdings
	err := poll(ctx, 250*time.Millisecond, func() (bool, error) {
		now, err := r.holdingsAtRest(ctx)
		for kind := range now {
			leaked[kind] = max(now[kind]-r.bare[kind], 0)
		}
		return leaked == holdings{} || time.Now().After(deadline), err
	})
	if err != nil {
		return err
	}
	for kind, name := range held {
		r.none(fmt.Sprintf("Leaked %s, beyond the %d before the load", name, r.bare[kind]), leaked[kind])
	}
	return nil
}

// clearLeftovers counts what outlives the stack, and then removes it.
func (r *rig) clearLeftovers() (err error) {
	if r.backend == "kata" {
		r.note("What outlives the stack is not counted: pods are the cluster's, and the beacon's is meant to stay.")
		return nil
	}
	processes, cgroups := r.processes(), r.cgroups()
	r.none("Processes, mounts and cgroups after godel down", len(processes)+r.countMounts(processes)+len(cgroups))
	for pid, survivor := range processes {
		name, _ := os.ReadFile(survivor.path("comm"))
		r.note("Left behind: %s.", strings.TrimSpace(string(name)))
		if left, gone := proc.Identify(pid); gone == nil {
			err = errors.Join(err, left.End(context.Background(), syscall.SIGKILL))
		}
	}
	for _, dir := range slices.Backward(cgroups) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}
