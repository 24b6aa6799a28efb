package guest

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
)

// children starts, reaps and kills processes.
//
// One lock covers all three. So a pid in running cannot have been reused, and a search for a
// command's processes cannot miss one that keeps forking and exiting: while nothing is reaped, the
// guest's own child in that line stays in sight, alive or not.
type children struct {
	launcher *launcher

	lock    sync.Mutex
	tags    tagSource
	tracker tracker
	running map[int]*child
}

// child is a command's first process, which leads its session and its process group.
type child struct {
	pid      int
	tag      tag
	terminal bool
	// reason is why the guest is ending it, if it is.
	reason api.Reason
	exited chan api.Exit
}

func startChildren(config Config) (*children, error) {
	if err := adoptOrphans(); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	if err := hideInheritedDescriptors(); err != nil {
		return nil, fmt.Errorf("hiding inherited descriptors from commands: %w", err)
	}
	launcher, ready := startLauncher(config)
	c := &children{launcher: launcher, tags: newTagSource(config.Key), running: map[int]*child{}}
	surviveSignals()
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	if err := <-ready; err != nil {
		return nil, err
	}
	go func() {
		for range exits {
			c.lock.Lock()
			c.reap()
			c.lock.Unlock()
		}
	}()
	return c, nil
}

func (c *children) start(cmd *command, streams *stdio) (*child, error) {
	c.lock.Lock()
	defer c.lock.Unlock()
	started := &child{tag: c.tags.next(cmd.tool), terminal: streams.terminal, exited: make(chan api.Exit, 1)}
	var err error
	withTag(started.tag, func() { started.pid, err = c.launcher.fork(cmd, streams) })
	if err != nil {
		return nil, err
	}
	c.running[started.pid] = started
	return started, nil
}

// reap collects every child that has exited, and reports whether any is left.
func (c *children) reap() bool {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		}
		if pid <= 0 {
			return err == nil
		}
		// A command that asks to be traced reports its stops to its parent.
		if ended, known := c.running[pid]; known && !status.Stopped() {
			delete(c.running, pid)
			c.tracker.leaderExited(pid, ended.tag)
			ended.exited <- exitOf(status, ended.reason)
		}
	}
}

func exitOf(status syscall.WaitStatus, reason api.Reason) api.Exit {
	if !status.Signaled() {
		return api.Exit{Code: status.ExitStatus(), Reason: reason}
	}
	name := unix.SignalName(status.Signal())
	if name == "" {
		name = fmt.Sprintf("SIG%d", int(status.Signal()))
	}
	return api.Exit{Code: 128 + int(status.Signal()), Signal: name, Reason: reason}
}

func (c *children) isRunning(target *child) bool {
	c.lock.Lock()
	defer c.lock.Unlock()
	return c.running[target.pid] == target
}

func (c *children) signalGroup(target *child, signal syscall.Signal) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	if c.running[target.pid] != target {
		return nil
	}
	if err := syscall.Kill(-target.pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("sending signal %d: %w", int(signal), err)
	}
	return nil
}

// signalOne reaches only what commands have started, since at isolation none the numbers are the host's.
func (c *children) signalOne(pid int, signal syscall.Signal) error {
	c.lock.Lock()
	defer c.lock.Unlock()
	leader := c.running[pid]
	t, tagged := tagOf(pid)
	if leader != nil {
		t, tagged = leader.tag, true
	}
	if pid <= 0 || pid == os.Getpid() || !tagged || !c.tags.isCommand(t) {
		return api.Errorf(api.CodeNotFound, "the sandbox has no process %d", pid)
	}
	if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
		return fmt.Errorf("sending signal %d: %w", int(signal), err)
	}
	return nil
}

// killTree returns when target and all that it started are dead. If target has already exited by
// itself, what it left in the background lives on.
func (c *children) killTree(target *child, reason api.Reason, grace time.Duration, hurry <-chan struct{}) {
	if c.isRunning(target) {
		selected := func(t tag) bool { return t == target.tag }
		c.terminate(selected, reason, grace, hurry)
		c.kill(selected, reason)
	}
}

// killAll returns when no process that a command started is left.
func (c *children) killAll(reason api.Reason, grace time.Duration) {
	c.terminate(c.tags.isCommand, reason, grace, nil)
	c.kill(c.tags.isCommand, reason)
}

// terminate sends SIGTERM if there is a grace. It returns when the selected processes are gone, the
// grace is over, or hurry cuts it short.
func (c *children) terminate(selected func(tag) bool, reason api.Reason, grace time.Duration, hurry <-chan struct{}) {
	if grace <= 0 {
		return
	}
	onTerminal := c.terminalTags()
	left := c.sweep(selected, reason, func(group int, t tag) error {
		err := syscall.Kill(-group, syscall.SIGTERM)
		if onTerminal[t] {
			// An interactive shell ignores SIGTERM.
			_ = syscall.Kill(-group, syscall.SIGHUP)
		}
		_ = syscall.Kill(-group, syscall.SIGCONT)
		return err
	})
	probe := func(group int, _ tag) error { return syscall.Kill(-group, 0) }
	deadline := time.Now().Add(grace)
	for pause := killBackoff(); left && time.Now().Before(deadline); left = c.sweep(selected, reason, probe) {
		select {
		case <-time.After(min(pause.Next(), time.Until(deadline))):
		case <-hurry:
			return
		}
	}
}

func (c *children) terminalTags() map[tag]bool {
	c.lock.Lock()
	defer c.lock.Unlock()
	tags := map[tag]bool{}
	for _, leader := range c.running {
		tags[leader.tag] = leader.terminal
	}
	return tags
}

func (c *children) kill(selected func(tag) bool, reason api.Reason) {
	kill := func(group int, _ tag) error { return syscall.Kill(-group, syscall.SIGKILL) }
	for pause := killBackoff(); c.sweep(selected, reason, kill); {
		time.Sleep(pause.Next())
	}
}

// sweep calls send once for each process group of the selected commands, and reports whether any
// was reached. Every command has a session of its own, so such a group holds nobody else.
func (c *children) sweep(selected func(tag) bool, reason api.Reason, send func(group int, t tag) error) bool {
	c.lock.Lock()
	defer c.lock.Unlock()
	if !c.reap() && orphansAreAdopted {
		return false
	}
	reached := false
	// Negated, 0 and 1 would mean the guest's own group and every process.
	visited := map[int]bool{0: true, 1: true, syscall.Getpgrp(): true}
	visit := func(group int, t tag) {
		if !visited[group] {
			visited[group] = true
			// A group that has gone may have been left for a new one, so it counts too. One that
			// the guest may not signal would be waited for in vain.
			reached = !errors.Is(send(group, t), syscall.EPERM) || reached
		}
	}
	for _, leader := range c.running {
		if selected(leader.tag) {
			if leader.reason == "" {
				leader.reason = reason
			}
			visit(leader.pid, leader.tag)
		}
	}
	c.tracker.findGroups(selected, visit)
	return reached
}

// Nothing announces the death of a grandchild, so killing polls, quickly at first.
func killBackoff() *backoff.Backoff { return backoff.New(200*time.Microsecond, 50*time.Millisecond) }
