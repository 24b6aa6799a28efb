// Command bench measures Godel beside its peers: runc, bwrap, git worktree, tar with zstd, and bare QEMU.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/tests/spare"
)

type options struct {
	bin, parts            string
	runs, slowRuns, scale int
	fileSize              api.Size
	pause                 time.Duration
}

var parts = []struct {
	name string
	run  func(context.Context, *rig, options, *results) error
}{{"spawn", benchSpawns}, {"job", benchJobs}, {"environment", benchEnvironment}, {"snapshot", benchSnapshots}, {"file", benchLargeFile}, {"network", benchNetwork}, {"e2b", benchE2B}, {"upkeep", benchUpkeep}, {"rlm", benchAgents}, {"vm", benchVMs}}

func main() {
	if spare.Asked() {
		spare.Serve()
	}
	o := options{fileSize: 2 * api.GiB}
	flag.StringVar(&o.bin, "bin", "bin", "the folder with godel, godeld and godel-guest")
	flag.StringVar(&o.parts, "parts", "", "only these, with commas: spawn, job, environment, snapshot, file, network, upkeep, rlm, vm, kata")
	flag.IntVar(&o.runs, "runs", 1000, "samples of each way to spawn; jobs, snapshots and forks get a quarter of that")
	flag.IntVar(&o.slowRuns, "slow-runs", 20, "samples of git worktree add and of tar, each of which takes about a second")
	flag.IntVar(&o.scale, "scale", 10, "how many times as large the second repository is")
	flag.DurationVar(&o.pause, "pause", 40*time.Millisecond, "the rest before each sample, in which the one before cleans up and the pool refills")
	flag.Func("file-size", "the `size` of the large file (default 2Gi)", func(text string) (err error) {
		o.fileSize, err = api.ParseSize(text)
		return err
	})
	flag.Parse()
	o.runs, o.slowRuns, o.scale = max(o.runs, 1), max(o.slowRuns, 1), max(o.scale, 1)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	var err error
	if o.parts != "kata" {
		err = bench(ctx, o)
	}
	if err == nil && (o.parts == "" || slices.Contains(strings.Split(o.parts, ","), "kata")) {
		err = benchPods(ctx, o)
	}
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context, o options) (err error) {
	rig, err := setUp(ctx, o.bin)
	defer func() { err = errors.Join(err, rig.tearDown()) }()
	if err != nil {
		return err
	}
	results := &results{notes: []string{fmt.Sprintf("%d CPUs, uid %d, a repository of %d files.", runtime.NumCPU(), os.Geteuid(), rig.files)}}
	for _, part := range parts {
		if o.parts != "" && !slices.Contains(strings.Split(o.parts, ","), part.name) {
			continue
		}
		if err := part.run(ctx, rig, o, results); err != nil {
			return errors.Join(err, results.print())
		}
	}
	return results.print()
}
