package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/client"
)

// openerTimeout is how long an opener gets to fail. One that is the browser itself never ends.
const openerTimeout = 2 * time.Second

func webConsoleCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "console [ID]", Short: "Open the web console, signed in",
		Long: `Open the web console in a browser, with your token's team and role, at the fleet or at one sandbox.
The link works once, for two minutes, and does not hold your token. Where there is no browser it is printed.
BROWSER names the program to open it with.`,
		Args: argCount(0, 1), ValidArgsFunction: completeSandboxes(1, true),
	}
	printOnly := command.Flags().Bool("print", false, "print the link instead of opening it")
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		var place string
		if len(args) > 0 {
			sandbox, err := server.Get(ctx, args[0])
			if err != nil {
				return err
			}
			place = "/sandboxes/" + sandbox.ID
		}
		link, err := server.ConsoleLink(ctx)
		if err != nil {
			return err
		}
		address := server.URL + link.Path + place
		if !*printOnly {
			err := openBrowser(address)
			if err == nil {
				hint("opened %s/console/", server.URL)
				return nil
			}
			warn("%v; open this link within two minutes", err)
		}
		_, err = fmt.Println(plain(address))
		return err
	})
	return command
}

func openBrowser(address string) error {
	opener := os.Getenv("BROWSER")
	switch {
	case opener != "":
	case runtime.GOOS == "darwin":
		opener = "open"
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "":
		opener = "xdg-open"
	default:
		return errors.New("there is no display for a browser")
	}
	browser := exec.Command(opener, address)
	// The browser must outlive this terminal.
	browser.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	ended := make(chan error, 1)
	go func() { ended <- browser.Run() }()
	select {
	case err := <-ended:
		if err != nil {
			return fmt.Errorf("%s did not open the console: %w", opener, err)
		}
	case <-time.After(openerTimeout):
	}
	return nil
}
