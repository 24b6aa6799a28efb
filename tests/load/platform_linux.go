package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/kubetest"
)

// adoptOrphans keeps all that the stack starts among this process's descendants, where it can be counted.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// loadWhereItRuns puts pods on the test cluster, unless godeld's flags name another.
func loadWhereItRuns(ctx context.Context, o options) error {
	if o.backend != "kata" || len(o.daemonFlags) > 0 {
		return load(ctx, o, os.Stdout)
	}
	if missing := kubetest.Missing(); missing != "" {
		return fmt.Errorf("the test cluster lacks %s: %s", missing, kubetest.Remedy)
	}
	if !kubetest.Inside() {
		return kubetest.Enter(ctx, os.Args[1:], os.Stdout)
	}
	guest, err := filepath.Abs(filepath.Join(o.bin, "godel-guest"))
	if err != nil {
		return err
	}
	cluster, err := kubetest.Start(ctx, guest)
	if err != nil {
		return err
	}
	// The cluster is one node, and a kubelet admits 110 pods.
	const mostPods = 50
	o.sandboxes, o.burst = min(o.sandboxes, mostPods), min(o.burst, mostPods)
	o.daemonFlags = []string{"--kata-kubeconfig", string(cluster.Admin), "--kata-guest-image", kubetest.Image, "--kata-cpu-request=0", "--kata-memory-request=0", "--warm-pool=0"}
	return load(ctx, o, os.Stdout)
}
