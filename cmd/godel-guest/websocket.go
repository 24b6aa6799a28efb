package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"

	"godel.dev/godel/internal/guest/remoteguest"
)

// serveWebSocket is serveRemote behind a proxy that passes only HTTP. Started as root, it becomes the user.
func serveWebSocket(arguments []string) error {
	if len(arguments) != 4 {
		return errors.New("usage: godel-guest websocket ADDRESS KEY-DIGEST FOLDER UID:GID")
	}
	var user, group int
	if _, err := fmt.Sscanf(arguments[3], "%d:%d", &user, &group); err != nil {
		return fmt.Errorf("%q is not UID:GID", arguments[3])
	}
	if os.Geteuid() == 0 && user != 0 {
		if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(group), syscall.Setuid(user)); err != nil {
			return fmt.Errorf("becoming %s: %w", arguments[3], err)
		}
		if os.Geteuid() != user {
			return fmt.Errorf("this sandbox cannot have the user %d", user)
		}
		// The change of user has left this process's part of /proc to root, and a new program gets it back.
		return syscall.Exec(os.Args[0], os.Args, os.Environ())
	}
	listener, err := net.Listen("tcp", arguments[0])
	if err != nil {
		return err
	}
	return remoteguest.Serve(remoteguest.WebSocketListener{Listener: listener}, remoteguest.Config{KeyDigest: arguments[1], Dir: arguments[2]})
}
