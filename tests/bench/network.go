package main

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/tests/setup"
)

// benchNetwork runs the proxy's own benchmarks, which have a server with a name that a rule can allow.
func benchNetwork(ctx context.Context, _ *rig, options options, results *results) error {
	rounds := fmt.Sprint(max(options.slowRuns/2, 1), "x")
	printed, err := setup.Output(exec.CommandContext(ctx, "go", "test", "godel.dev/godel/internal/node/egress", "-run", "^$", "-bench", "./Local", "-benchtime", rounds))
	before := len(results.targets)
	for line := range strings.Lines(printed) {
		words := strings.Fields(line)
		metric := func(unit string) (value float64) {
			if at := slices.Index(words, unit); at > 0 {
				value, _ = strconv.ParseFloat(words[at-1], 64)
			}
			return value
		}
		_, way, _ := strings.Cut(line, "/Local/")
		way, _, _ = strings.Cut(way, "-")
		if slices.Contains(words, "%-of-direct") {
			name := fmt.Sprintf("download, %s, %.0f MB/s, guest's peak %.0f MiB", way, metric("MB/s"), metric("guest-peak-MiB"))
			results.targets = append(results.targets, target{name, "the same on loopback", 100 / metric("%-of-direct"), 2.5})
		} else if slices.Contains(words, "ms-more") {
			name := fmt.Sprintf("new connection, %s, %.2f ms more", way, metric("ms-more"))
			results.targets = append(results.targets, target{name, "2 ms", metric("ms-more") / 2, 1})
		}
	}
	if err == nil && len(results.targets) == before {
		return fmt.Errorf("the proxy's benchmarks printed no figures:\n%s", printed)
	}
	return err
}
