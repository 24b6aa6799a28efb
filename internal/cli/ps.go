package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func psCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "ps ID", Short: "List what runs in a sandbox",
		Long: "List a sandbox's commands, and below each what it has started, in the background too.\n'godel attach' takes a PROCESS, and 'godel kill' a PROCESS or a PID.",
		Args: argCount(1, 1), ValidArgsFunction: completeSandboxes(1, false),
	}
	asJSON := jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		processes, err := server.SystemProcesses(ctx, args[0])
		if err != nil {
			return err
		}
		ordered, depths := asTree(processes)
		return printList(ordered, *asJSON, []string{"PROCESS", "PID", "STATE", "CPU", "MEMORY", "COMMAND"}, func(process api.SystemProcess) []string {
			const deepest = 10
			return []string{
				process.Process, strconv.Itoa(process.PID), describeProcessState(process.State),
				time.Duration(process.CPUSeconds * float64(time.Second)).Round(100 * time.Millisecond).String(),
				fmt.Sprintf("%.1fMiB", float64(process.MemoryBytes)/float64(api.MiB)),
				strings.Repeat("  ", min(depths[process.PID], deepest)) + commandLine(process.Command),
			}
		})
	})
	return command
}

func commandLine(words []string) string { return shorten(plain(shellWords(words...)), 100) }

func describeProcessState(letter string) string {
	return map[string]string{"R": "running", "S": "sleeping", "D": "waiting", "T": "stopped", "t": "stopped"}[letter]
}

// asTree puts each process after its parent, and returns how deep each PID lies.
func asTree(processes []api.SystemProcess) (ordered []api.SystemProcess, depths map[int]int) {
	children, listed, depths := map[int][]api.SystemProcess{}, map[int]bool{}, map[int]int{}
	for _, process := range processes {
		children[process.ParentPID], listed[process.PID] = append(children[process.ParentPID], process), true
	}
	var add func(api.SystemProcess, int)
	add = func(process api.SystemProcess, depth int) {
		if _, added := depths[process.PID]; !added {
			ordered, depths[process.PID] = append(ordered, process), depth
			for _, child := range children[process.PID] {
				add(child, depth+1)
			}
		}
	}
	for _, process := range processes {
		if !listed[process.ParentPID] {
			add(process, 0)
		}
	}
	return ordered, depths
}

func killCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "kill ID [PROCESS|PID…]", Short: "Signal processes in a sandbox",
		Long: `Send a signal to a sandbox's job, or to what 'godel ps' lists. A PID stands for that one process,
and a PROCESS for the command and all that it has started. 'godel rm' ends the whole sandbox.`,
		Example: "  godel kill fix 212\n  godel kill fix p-4fz2kq7mwxhd -s KILL\n  godel kill fix -s INT",
		Args:    argCount(1, -1), ValidArgsFunction: completeSandboxes(1, false),
	}
	signal := command.Flags().StringP("signal", "s", "", "the signal's `name` or number (default TERM, and for a command on a terminal also HUP)")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		sandbox, err := server.Get(ctx, args[0])
		if err != nil {
			return err
		}
		targets := args[1:]
		if len(targets) == 0 && !sandbox.IsJob() {
			return fmt.Errorf("%s has no job; name one of the processes that `godel ps %[1]s` lists, or end it with `godel rm %[1]s`", args[0])
		} else if len(targets) == 0 {
			targets = []string{api.JobProcess}
		}
		commands, err := server.Processes(ctx, sandbox.ID)
		if err != nil {
			return err
		}
		running, err := server.SystemProcesses(ctx, sandbox.ID)
		if err != nil {
			return err
		}
		k := killer{server: server, id: sandbox.ID, signal: *signal, commands: commands, running: running}
		for _, target := range targets {
			err = errors.Join(err, k.kill(ctx, target))
		}
		return err
	})
	return command
}

type killer struct {
	server     *client.Client
	id, signal string
	commands   []api.Process
	running    []api.SystemProcess
}

func (k killer) kill(ctx context.Context, target string) error {
	chosen := slices.DeleteFunc(slices.Clone(k.running), func(process api.SystemProcess) bool {
		return process.Process != target && strconv.Itoa(process.PID) != target
	})
	if len(chosen) == 0 {
		return fmt.Errorf("no process %q runs in %s; `godel ps %[2]s` lists those that do", target, k.id)
	}
	// Only the guest can catch what is being forked meanwhile.
	if slices.Contains([]string{"KILL", "SIGKILL", "9"}, strings.ToUpper(k.signal)) && target != api.JobProcess &&
		slices.ContainsFunc(k.commands, func(command api.Process) bool { return command.ID == target && command.Exit == nil }) {
		return k.server.Cancel(ctx, k.id, target)
	}
	for index, process := range chosen {
		signals := []string{k.signal}
		if k.signal == "" {
			signals = []string{"TERM"}
			// An interactive shell ignores SIGTERM.
			if slices.ContainsFunc(k.commands, func(command api.Process) bool {
				return command.TTY && command.Exit == nil && command.PID == process.PID
			}) {
				signals = append(signals, "HUP")
			}
		}
		for round, signal := range signals {
			err := k.server.Signal(ctx, k.id, strconv.Itoa(process.PID), signal)
			// The first signal may have ended the others, or the sandbox.
			isGone := api.HasCode(err, api.CodeNotFound) || (api.HasCode(err, api.CodeNotRunning) && index+round > 0)
			if err != nil && !isGone {
				return err
			}
		}
	}
	return nil
}
