// Package home is the layout of $GODEL_HOME, which the CLI and the services share.
package home

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/base/proc"
)

// Home is a stack's state folder, as an absolute path.
type Home string

// Find returns $GODEL_HOME, or the default under the XDG state folder.
func Find() (Home, error) {
	dir := os.Getenv("GODEL_HOME")
	if state := os.Getenv("XDG_STATE_HOME"); dir == "" && filepath.IsAbs(state) {
		dir = filepath.Join(state, "godel")
	}
	if dir == "" {
		user, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("set GODEL_HOME to a folder for Godel's state: %w", err)
		}
		dir = filepath.Join(user, ".local", "state", "godel")
	}
	dir, err := filepath.Abs(dir)
	return Home(dir), err
}

// Path is a place inside the home.
func (h Home) Path(parts ...string) string {
	return filepath.Join(append([]string{string(h)}, parts...)...)
}

// LogFile is where `godel up` sends the output of godeld.
func (h Home) LogFile() string { return h.Path("godeld.log") }

// NodeDir holds a node's state. The name "*" makes a pattern for all nodes.
func (h Home) NodeDir(name string) string { return h.Path("nodes", name) }

// Create makes the home, with the folder for locks, addresses and the like.
func (h Home) Create() error { return os.MkdirAll(h.Path("run"), 0o700) }

// Lock takes the lock with that name. If another process has it, Lock waits until ctx ends.
func (h Home) Lock(ctx context.Context, name string) (unlock func(), err error) {
	file, err := os.OpenFile(h.Path("run", name+".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			return func() { _ = file.Close() }, nil
		}
		if errors.Is(err, syscall.EWOULDBLOCK) {
			select {
			case <-time.After(5 * time.Millisecond):
				continue
			case <-ctx.Done():
				err = fmt.Errorf("another process is the %s of %s", name, h)
			}
		}
		return nil, errors.Join(err, file.Close())
	}
}

// Stack is how to reach the gateway that runs on this home.
type Stack struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	Token   string `json:"token"`
	// Certificate is the gateway's own, in PEM, if it uses TLS. CAFile is what other clients must trust.
	Certificate string `json:"certificate,omitempty"`
	CAFile      string `json:"ca_file,omitempty"`
	// Process is the gateway's. Whole says that it runs the other services too.
	Process proc.ID `json:"process"`
	Whole   bool    `json:"whole"`
	// Home is where it ran, which in a copy of the home is another folder.
	Home Home `json:"home,omitempty"`
	// Settings are those of a gateway that runs alone. An older Godel kept a whole stack's here too.
	Settings []string `json:"settings,omitempty"`
}

// Stack returns the last gateway, and whether it runs. Once it has ended its port may be anyone's,
// so the token must not be sent there.
func (h Home) Stack() (stack Stack, running bool) {
	content, err := os.ReadFile(h.Path("run", "stack.json"))
	if err != nil || json.Unmarshal(content, &stack) != nil {
		return Stack{}, false
	}
	return stack, stack.Process.Alive() && !h.isOtherThan(stack.Home)
}

// Original returns the home of which this one is a copy, if that is on this host and this one has not served since.
func (h Home) Original() (original Home, copied bool) {
	stack, _ := h.Stack()
	return stack.Home, h.isOtherThan(stack.Home)
}

func (h Home) isOtherThan(other Home) bool {
	own, err := os.Stat(string(h))
	if err != nil {
		return false
	}
	theirs, err := os.Stat(string(other))
	return err == nil && !os.SameFile(own, theirs)
}

// Announce says that this process is the home's gateway, and that it serves.
func (h Home) Announce(stack Stack) (err error) {
	stack.Version, stack.Home = 1, h
	if stack.Process, err = proc.Identify(os.Getpid()); err != nil {
		return err
	}
	content, err := json.Marshal(stack)
	if err != nil {
		return err
	}
	return durable.WriteFile(h.Path("run", "stack.json"), content)
}
