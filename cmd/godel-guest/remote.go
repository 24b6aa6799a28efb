package main

import (
	"errors"
	"net"
	"os"

	"godel.dev/godel/internal/guest/remoteguest"
)

// serveRemote takes what remote.Arguments returns.
func serveRemote(arguments []string) error {
	if len(arguments) < 3 {
		return errors.New("usage: godel-guest remote ADDRESS KEY-DIGEST FOLDER [annex]")
	}
	listener, err := net.Listen("tcp", arguments[0])
	if err != nil {
		return err
	}
	return remoteguest.Serve(listener, remoteguest.Config{KeyDigest: arguments[1], Dir: arguments[2], Sidecar: len(arguments) > 3})
}

// install copies this program to where a container of another image can start it, and makes folders.
func install(arguments []string) error {
	if len(arguments) == 0 {
		return errors.New("usage: godel-guest install FILE [FOLDER...]")
	}
	// A container that starts anew finds all of it done.
	target := arguments[0]
	if _, err := os.Stat(target); err == nil {
		return nil
	}
	for _, folder := range arguments[1:] {
		if err := os.MkdirAll(folder, 0o755); err != nil {
			return err
		}
	}
	program, err := os.ReadFile("/proc/self/exe")
	if err == nil {
		err = os.WriteFile(target+".partial", program, 0o555)
	}
	if err != nil {
		return err
	}
	return os.Rename(target+".partial", target)
}
