package guest

import (
	"errors"
	"io"
	"net"
	"os"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/guest/sftpd"
	"godel.dev/godel/pkg/api"
)

// Builtin returns the program that the guest's executable is when it is started under a name, or nil.
// These run as commands, with a command's user and limits.
func Builtin(name string) func(args []string) error {
	switch name {
	case api.SFTPServer:
		return serveSFTP
	case api.Connector:
		return connectStreams
	}
	return nil
}

// serveSFTP starts in the workspace, and so learns where that is at isolation none.
func serveSFTP([]string) error {
	folder, err := os.Getwd()
	if err != nil {
		return err
	}
	// Clients drop the "~/" of a path, and count on the rest to start at the home.
	start := os.Getenv("HOME")
	if checkWorkdir(start) != nil {
		start = folder
	}
	return sftpd.Serve(os.Stdin, os.Stdout, func(name string) string { return workspace(folder).resolveFrom(start, name) })
}

func connectStreams(args []string) error {
	if len(args) != 2 {
		return errors.New("usage: " + api.Connector + " tcp|unix ADDRESS")
	}
	conn, err := net.DialTimeout(args[0], args[1], dialTimeout)
	if err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(conn, os.Stdin)
		_ = relay.CloseWrite(conn)
	}()
	if _, err = os.Stdout.WriteString("\n"); err == nil {
		_, err = io.Copy(os.Stdout, conn)
	}
	return err
}
