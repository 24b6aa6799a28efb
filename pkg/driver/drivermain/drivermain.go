// Package drivermain turns a backend into a program that joins a Godel stack as a node, as
// `godeld worktree-driver` does.
//
//	func main() { drivermain.Main("mybackend", mybackend.Open) }
//
// The program has the flags of godeld that concern a driver, and those that the backend has defined
// with package flag. Each can also be a variable: --nats-url is GODEL_NATS_URL. It takes its
// credentials from the stack's secret in GODEL_HOME, as every service does.
package drivermain

import (
	"flag"
	"fmt"
	"os"

	"github.com/spf13/pflag"

	_ "godel.dev/godel/internal/daemon/cloudblob" // for --snapshot-store
	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/pkg/driver"
)

// Main runs the node until SIGINT or SIGTERM, and does not return. Its sandboxes go on running, and
// the next run adopts them. The node is called local-<name> unless --node says otherwise.
func Main(name string, factory driver.Factory) {
	if err := run(name, factory); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(name string, factory driver.Factory) error {
	var config stack.Config
	flags := pflag.NewFlagSet(name, pflag.ExitOnError)
	config.DriverFlags(flags, "local-"+name)
	flags.AddGoFlagSet(flag.CommandLine)
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	if flags.NArg() > 0 {
		return fmt.Errorf("%q is not a flag; --help lists them", flags.Arg(0))
	}
	if err := config.Complete(flags); err != nil {
		return err
	}
	ctx, stop := stack.NotifyContext()
	defer stop()
	return stack.RunOne(ctx, config, stack.DriverRole, stack.Driver(factory))
}
