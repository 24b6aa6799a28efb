package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// topInterval is a little longer than a node keeps a sample for the latest.
const topInterval = 1100 * time.Millisecond

// load is a sandbox's last sample, with the rates since the one before.
type load struct {
	ID      string `json:"id"`
	Team    string `json:"team"`
	Backend string `json:"backend"`
	api.Sample
	// Cores and the others are for each second.
	Cores    float64 `json:"cores"`
	Read     float64 `json:"disk_read_rate"`
	Written  float64 `json:"disk_write_rate"`
	Received float64 `json:"network_receive_rate"`
	Sent     float64 `json:"network_send_rate"`
}

func topCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "top [ID…]", Short: "Show what running sandboxes use",
		Long:              "Show what running sandboxes use, busiest first. On a terminal it goes on until interrupted.",
		ValidArgsFunction: completeSandboxes(-1, false),
	}
	selector, asJSON := selectorFlags(command), jsonFlag(command)
	once := command.Flags().Bool("once", false, "print one table, as without a terminal")
	command.RunE = connected(func(ctx context.Context, server *client.Client, ids []string) error {
		for index, id := range ids {
			sandbox, err := server.Get(ctx, id)
			if err != nil {
				return err
			}
			ids[index] = sandbox.ID
		}
		if selects(*selector) {
			if _, err := choose(ctx, server, nil, *selector, api.Running); err != nil {
				return err
			}
		}
		loads, err := measure(ctx, server, *selector, ids, nil)
		for live := isTerminal(os.Stdout) && !*once && !*asJSON; err == nil; {
			time.Sleep(topInterval)
			if loads, err = measure(ctx, server, *selector, ids, loads); err != nil {
				break
			}
			if !live {
				return printLoads(loads, *asJSON)
			}
			_, rows, _ := term.GetSize(int(os.Stdout.Fd()))
			fmt.Print("\x1b[H\x1b[J")
			err = printLoads(loads[:min(len(loads), max(rows-2, 1))], false)
		}
		return err
	})
	return command
}

// measure leaves out a sandbox that ends meanwhile, or whose node does not answer.
func measure(ctx context.Context, server *client.Client, selector api.Selector, ids []string, earlier []load) ([]load, error) {
	sandboxes, err := server.List(ctx, selector)
	if err != nil {
		return nil, err
	}
	sandboxes = slices.DeleteFunc(sandboxes, func(sandbox api.Sandbox) bool {
		return sandbox.State != api.Running || (len(ids) > 0 && !slices.Contains(ids, sandbox.ID))
	})
	before, running := map[string]api.Sample{}, make([]string, len(sandboxes))
	for _, known := range earlier {
		before[known.ID] = known.Sample
	}
	for index, sandbox := range sandboxes {
		running[index] = sandbox.ID
	}
	loads := make([]load, len(running))
	inParallel(running, func(index int, id string) {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		if samples, err := server.Metrics(ctx, id); err == nil && len(samples) > 0 {
			loads[index] = between(before[id], samples[len(samples)-1])
			loads[index].ID, loads[index].Team, loads[index].Backend = id, sandboxes[index].Team, sandboxes[index].Backend
		}
	})
	loads = slices.DeleteFunc(loads, func(measured load) bool { return measured.ID == "" })
	slices.SortStableFunc(loads, func(a, b load) int { return cmp.Compare(b.Cores, a.Cores) })
	return loads, ctx.Err()
}

func between(before, now api.Sample) load {
	rate := func(from, to float64) float64 {
		if before.Time.IsZero() || !now.Time.After(before.Time) {
			return 0
		}
		return max(to-from, 0) / now.Time.Sub(before.Time).Seconds()
	}
	return load{
		Sample: now, Cores: rate(before.CPUSeconds, now.CPUSeconds),
		Read: rate(float64(before.DiskReadBytes), float64(now.DiskReadBytes)), Written: rate(float64(before.DiskWrittenBytes), float64(now.DiskWrittenBytes)),
		Received: rate(float64(before.ReceivedBytes), float64(now.ReceivedBytes)), Sent: rate(float64(before.SentBytes), float64(now.SentBytes)),
	}
}

func printLoads(loads []load, asJSON bool) error {
	header := []string{"ID", "TEAM", "BACKEND", "CPU", "MEMORY", "DISK", "READ/S", "WRITTEN/S", "RECEIVED/S", "SENT/S"}
	return printList(loads, asJSON, header, func(l load) []string {
		row := []string{l.ID, l.Team, l.Backend, fmt.Sprintf("%.0f%%", 100*l.Cores)}
		for _, bytes := range []float64{float64(l.MemoryBytes), float64(l.DiskBytes), l.Read, l.Written, l.Received, l.Sent} {
			row = append(row, api.Size(bytes).Rough())
		}
		return row
	})
}
