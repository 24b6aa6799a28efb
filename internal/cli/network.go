package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const ruleHelp = "a domain, *.domain, address or CIDR, each with any :PORT; a preset such as npm, packages, git or models; or internet"

func allowCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "allow ID [RULE…]", Short: "Change what a live sandbox may reach, and list its rules",
		Long: "Add network rules to a live sandbox, remove others, and print its own as they then are. It also has its team's.\n\nA rule is " + ruleHelp + ".",
		Example: `  godel allow $id pypi example.com:443
  godel allow $id --remove pypi
  godel allow $id --remove '*'`,
		Args: argCount(1, -1), ValidArgsFunction: completeSandboxes(1, false),
	}
	var change api.ChangeRules
	command.Flags().StringSliceVar(&change.Remove, "remove", nil, "take this `rule` away, or all with '*'; its open connections are reset")
	asJSON := jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		sandbox, err := server.Get(ctx, args[0])
		if change.Allow = strings.FieldsFunc(strings.Join(args[1:], ","), func(letter rune) bool { return letter == ',' }); err == nil && len(change.Allow)+len(change.Remove) > 0 {
			sandbox, err = server.ChangeRules(ctx, args[0], change)
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return printResults(sandbox.Allow, nil)
		}
		for _, rule := range sandbox.Allow {
			fmt.Println(plain(rule))
		}
		return nil
	})
	return command
}

func portCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "port ID [LOCAL:]PORT", Short: "Forward a local port to a sandbox, or make a preview link",
		Long: `Forward a port on this machine's loopback to a port on the sandbox's, print its address, and run until interrupted.
LOCAL is the same as PORT if that is free, and 0 is any free one.

With --preview, print a link instead that serves HTTP and WebSocket to whoever has it.`,
		Example: "  godel port $id 3000\n  godel port $id 8080:3000\n  godel port $id 3000 --preview --ttl 2h",
		Args:    argCount(2, 2), ValidArgsFunction: completeSandboxes(1, false),
	}
	var ttl api.Duration
	preview, asJSON := command.Flags().Bool("preview", false, "print a link and return"), jsonFlag(command)
	command.Flags().Var(durationValue(&ttl), "ttl", "how long the link works (default "+api.DefaultPreviewTTL.String()+")")
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		local, inside, chosen := strings.Cut(args[1], ":")
		if !chosen {
			inside = local
		}
		port, err := strconv.ParseUint(inside, 10, 16)
		if _, localErr := strconv.ParseUint(local, 10, 16); err != nil || localErr != nil || port == 0 || (chosen && *preview) {
			return fmt.Errorf("%q is not a port from 1 to 65535, or LOCAL:PORT for forwarding", args[1])
		}
		if ttl != 0 && !*preview {
			return errors.New("--ttl is for --preview; a forwarded port lasts until it is interrupted")
		}
		if *preview {
			link, err := server.Preview(ctx, args[0], uint16(port), ttl)
			if err != nil {
				return err
			}
			return printCreated(link, link.URL, *asJSON)
		}
		sandbox, err := server.WaitRunning(ctx, args[0])
		if err != nil {
			return err
		} else if sandbox.State.Ended() {
			return fmt.Errorf("sandbox %s is %s", sandbox.ID, sandbox.State)
		}
		forwarding := client.Forwarding{
			Listen: "127.0.0.1:" + local, Port: uint16(port), Failed: func(err error) { warn("%v", err) },
			Listening: func(address string) { _ = printCreated(map[string]string{"address": address}, address, *asJSON) },
		}
		if err = server.Forward(ctx, sandbox.ID, forwarding); !chosen && (errors.Is(err, syscall.EADDRINUSE) || errors.Is(err, syscall.EACCES)) {
			warn("port %s cannot be had here, so another is used", local)
			forwarding.Listen = "127.0.0.1:0"
			err = server.Forward(ctx, sandbox.ID, forwarding)
		}
		return err
	})
	return command
}
