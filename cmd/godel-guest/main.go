// Command godel-guest is the program inside every sandbox. The driver also runs it, outside, as
// the jailer, and it is a microVM's init. It is not meant to be run by hand.
package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"godel.dev/godel/internal/backend/ownedfiles"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/guest"
	"godel.dev/godel/internal/guest/sudo"
	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/internal/workspace/filesync"
	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/internal/workspace/gitwork"
)

// The jailer changes the cgroups and namespaces of single threads, which must never be the main one.
func init() {
	if len(os.Args) > 1 && os.Args[1] == "jailer" {
		runtime.LockOSThread()
	}
}

func main() {
	var err error
	role := append(os.Args, "")[1]
	// Git would start a shell to give its hook an argument.
	if filepath.Base(os.Args[0]) == fsmonitor.Program {
		role = fsmonitor.Program
	}
	// A copy that is set-id must be nothing else, whatever name it is given.
	if filepath.Base(os.Args[0]) == sudo.Program || os.Geteuid() != os.Getuid() {
		if err := sudo.Run(os.Args[min(1, len(os.Args)):], jail.UserID); err != nil {
			fmt.Fprintln(os.Stderr, "sudo:", err)
			os.Exit(1)
		}
		return
	}
	if builtin := guest.Builtin(os.Args[0]); builtin != nil {
		if err := builtin(os.Args[1:]); err != nil {
			fmt.Fprintln(os.Stderr, os.Args[0]+":", err)
			os.Exit(1)
		}
		return
	}
	switch role {
	case fsmonitor.Program:
		err = fsmonitor.Hook(os.Args[1:], os.Stdout)
	case "serve":
		err = serve()
	case "remote":
		err = serveRemote(os.Args[2:])
	case "websocket":
		err = serveWebSocket(os.Args[2:])
	case "install":
		err = install(os.Args[2:])
	case "jailer":
		err = jail.Serve()
	case ownedfiles.Role:
		ownedfiles.Tool(os.Stdin, os.Stdout, os.Stderr)
	case "work":
		os.Exit(gitwork.Tool(os.Args[2:], os.Stdout, os.Stderr))
	case buildstep.Role:
		os.Exit(buildstep.Tool())
	case "sync":
		err = filesync.Tool(os.Stdin, os.Stdout)
	default:
		runAsInit()
		err = fmt.Errorf("unknown role %q; godeld starts this program, and `godel --help` is the place to begin", role)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "godel-guest:", err)
		os.Exit(1)
	}
}

func serve() (err error) {
	control := os.Stdin
	var boot jail.Boot
	if err := json.NewDecoder(control).Decode(&boot); err != nil {
		return fmt.Errorf("the driver sent no settings: %w", err)
	}
	defer func() { jail.ReportBoot(control, err) }()

	if boot.Program != nil {
		return jail.Exec(boot, control)
	}

	config := guest.Config{Key: boot.Key, Workspace: boot.Workspace}
	listener, err := listen(boot.Link, &config)
	if err != nil {
		return err
	}
	hooks := jail.Hooks{PrepareLauncher: func() error { return nil }}
	if boot.Workspace == "" {
		config.Network = guest.NewNetwork()
		if hooks, err = jail.Enter(boot, config.Network); err != nil {
			return err
		}
		config.Users, config.AsRoot, config.NewBoot = boot.Users, hooks.AsRoot, hooks.NewBoot
	}
	config.AroundFork, config.PrepareLauncher = hooks.AroundFork, func() error {
		err := hooks.PrepareLauncher()
		if err == nil {
			jail.ReportBoot(control, nil)
		}
		return err
	}
	return guest.Serve(listener, config)
}

func listen(link string, config *guest.Config) (net.Listener, error) {
	if link != "" {
		return listenInVM(link, config)
	}
	inherited := os.NewFile(jail.ListenerFD, "listener")
	defer inherited.Close()
	return net.FileListener(inherited)
}
