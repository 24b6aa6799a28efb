// Package guest is the program inside every sandbox: it runs commands and moves files for the
// driver, over the protocol of package guestwire.
//
// The guest outlives its connections and serves several at once. Calls are independent, except
// that commands are forked one at a time. A command's stdout and stderr go into one bounded log,
// in the order in which they are read, and its exit follows its last byte. A command that is not
// detached blocks while its log is full of undelivered output, at the pace of its slowest reader.
// A detached one loses its oldest output instead.
//
// A node holds thousands of idle guests, so this package has no periodic timers and imports
// nothing heavy.
package guest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// Config is what a guest knows before it is claimed.
type Config struct {
	// Key is what a dialer must prove that it has.
	Key []byte
	// Workspace is the real folder of api.Workspace, which is the default. If it differs, paths at
	// or under api.Workspace are mapped onto it. It need not exist until the guest is claimed.
	Workspace string
	// PrepareLauncher, if set, runs once on the locked, non-main OS thread that forks every
	// command. Its error ends Serve.
	PrepareLauncher func() error
	// AroundFork, if set, wraps each fork, on the launcher's thread.
	AroundFork func(fork func())
	// Network is set only where the guest has a loopback and a /dev/shm of its own.
	Network *Network
	// KeyOf, if set, finds the key of each connection. A clone of a VM cannot keep the one that it
	// booted with, and only its host can reach it.
	KeyOf func(net.Conn) ([]byte, error)
	// Settle, if set, is called before the end of a command or of a change to files is reported.
	Settle func()
	// Users says that the guest can start commands as any user.
	Users bool
	// AsRoot, if set, runs work with root's rights over files. NewBoot, if set, is called for each new sandbox.
	AsRoot  func(work func())
	NewBoot func()
	// KeepsHeap is for a guest whose memory would not go back to the host anyway.
	KeepsHeap bool
}

type guest struct {
	keyOf     func(net.Conn) ([]byte, error)
	settle    func()
	newBoot   func()
	asRoot    func(work func())
	users     bool
	workspace workspace
	children  *children
	processes *table
	memory    *memory
	network   *Network
	staging   staging

	claimLock sync.Mutex
	sandboxID string
	env       map[string][]byte
}

// Serve answers calls until listener is closed, and then returns nil, leaving commands running.
//
// It takes over the process for good: it reaps every child, sets the umask and resource limits,
// and survives every signal that can be caught.
func Serve(listener net.Listener, config Config) error {
	if len(config.Key) == 0 {
		return errors.New("the guest needs a key")
	}
	if config.Workspace == "" {
		config.Workspace = api.Workspace
	}
	if config.KeyOf == nil {
		config.KeyOf = func(net.Conn) ([]byte, error) { return config.Key, nil }
	}
	if config.Settle == nil {
		config.Settle = func() {}
	}
	if config.NewBoot == nil {
		config.NewBoot = func() {}
	}
	if config.AsRoot == nil {
		config.AsRoot = func(work func()) { work() }
	}
	folder, err := filepath.Abs(config.Workspace)
	if err != nil {
		return err
	}
	syscall.Umask(0o022)
	children, err := startChildren(config)
	if err != nil {
		return err
	}
	memory := &memory{kept: config.KeepsHeap}
	g := &guest{
		keyOf:     config.KeyOf,
		settle:    config.Settle,
		newBoot:   config.NewBoot,
		asRoot:    config.AsRoot,
		users:     config.Users,
		workspace: workspace(folder),
		children:  children,
		processes: newTable(memory),
		memory:    memory,
		network:   config.Network,
	}
	if g.network != nil {
		g.network.start(memory, config)
	}

	serving, stop := context.WithCancel(context.Background())
	defer stop()
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil:
			go g.serveConnection(serving, conn)
		case errors.Is(err, net.ErrClosed):
			return nil
		case isExhaustion(err):
			pauseAfterFailedAccept()
		default:
			return fmt.Errorf("accepting a connection: %w", err)
		}
	}
}

func pauseAfterFailedAccept() { time.Sleep(50 * time.Millisecond) }

func (g *guest) serveConnection(serving context.Context, conn net.Conn) {
	key, err := g.keyOf(conn)
	if err != nil {
		_ = conn.Close()
		return
	}
	session, err := guestwire.Accept(conn, key)
	if err != nil {
		return
	}
	defer session.Close()
	for {
		stream, err := session.AcceptStreamWithContext(serving)
		if err != nil {
			return
		}
		go g.serveCall(session, stream)
	}
}

func (g *guest) claim(c *call) error {
	if c.ID == "" {
		return api.Invalidf("sandbox_id", "is empty")
	}
	if err := checkEnv(c.Env); err != nil {
		return err
	}
	g.claimLock.Lock()
	defer g.claimLock.Unlock()
	if c.Inherit || g.sandboxID == guestwire.Rehearsal {
		g.processes.forgetAll()
		g.sandboxID = ""
	}
	if g.sandboxID != "" && g.sandboxID != c.ID {
		return api.Errorf(api.CodeConflict, "the guest already belongs to sandbox %s", g.sandboxID)
	}
	if err := g.adoptEgress(c); err != nil || g.sandboxID == c.ID {
		return err
	}
	if c.MaxFileSize > 0 {
		if err := limitFileSize(uint64(c.MaxFileSize)); err != nil {
			return fmt.Errorf("limiting the size of files: %w", err)
		}
	}
	g.newBoot()
	g.network.completeClaim(c.Env)
	g.sandboxID, g.env = c.ID, c.Env
	return nil
}

// claimedEnv returns the environment that commands start from, which a claim replaces and never changes.
func (g *guest) claimedEnv() (map[string][]byte, error) {
	g.claimLock.Lock()
	defer g.claimLock.Unlock()
	if g.sandboxID == "" {
		return nil, api.Errorf(api.CodeNotRunning, "the guest runs no commands until a sandbox claims it")
	}
	return g.env, nil
}

func limitFileSize(size uint64) error {
	var current syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_FSIZE, &current); err != nil {
		return err
	}
	size = min(size, current.Max)
	return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: size})
}
