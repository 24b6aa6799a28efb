package drivertest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/spf13/pflag"

	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver"
)

// guestVariable has the path of godel-guest, and turns the test binary into a stack.
const guestVariable = "GODEL_TEST_STACK_GUEST"

// guestProgram is set by Main.
var guestProgram string

// Main is the whole of TestMain. It does not return.
func Main(m *testing.M, factory driver.Factory) {
	code, err := 1, error(nil)
	if guest := os.Getenv(guestVariable); guest != "" {
		code, err = 0, serve(guest, factory)
	} else if programs, remove, buildErr := hosttest.BuildPrograms("godel-guest"); buildErr != nil {
		err = buildErr
	} else {
		guestProgram = filepath.Join(programs, "godel-guest")
		gittest.Isolate()
		code = m.Run()
		remove()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

// serve is the child process.
func serve(guest string, factory driver.Factory) error {
	config, flags := stack.Config{Guest: guest}, pflag.NewFlagSet("stack", pflag.ContinueOnError)
	config.Flags(flags)
	if err := config.Complete(flags); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	go func() {
		// The input ends when the test has died, and sandboxes would outlive both processes.
		_, _ = io.Copy(io.Discard, os.Stdin)
		defer stop()
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if own, err := client.FromEnvironment(); err == nil {
			_ = stopAll(ctx, own)
		}
	}()
	return stack.RunAll(ctx, config, stack.Driver(factory))
}

var atOnce = client.StopOptions{Grace: new(api.Duration)}

func stopAll(ctx context.Context, server *client.Client) error {
	sandboxes, err := server.List(ctx, api.Selector{})
	for _, sandbox := range sandboxes {
		_, stopErr := server.Stop(ctx, sandbox.ID, atOnce)
		err = errors.Join(err, stopErr)
	}
	return err
}
