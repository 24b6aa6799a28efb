package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/internal/service/eventlog"
)

func backupCommands(config *stack.Config) []*cobra.Command {
	command := func(use, short, done string, file *os.File, move func(context.Context, *eventlog.Bus) (uint64, error)) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			if info, err := file.Stat(); err == nil && info.Mode()&os.ModeCharDevice != 0 {
				return errors.New("give it a file or a pipe: godeld " + use)
			}
			return stack.WithBus(cmd.Context(), *config, func(ctx context.Context, bus *eventlog.Bus) error {
				last, err := move(ctx, bus)
				if err == nil {
					fmt.Fprintf(os.Stderr, "%s the log up to entry %d\n", done, last)
				}
				return err
			})
		}}
	}
	return []*cobra.Command{
		command("log-backup > FILE", "Write out the event log, while it is in use", "backed up", os.Stdout,
			func(ctx context.Context, bus *eventlog.Bus) (uint64, error) { return bus.BackUpLog(ctx, os.Stdout) }),
		command("log-restore < FILE", "Read such a backup into a NATS with empty storage", "restored", os.Stdin,
			func(ctx context.Context, bus *eventlog.Bus) (uint64, error) { return bus.RestoreLog(ctx, os.Stdin) }),
	}
}
