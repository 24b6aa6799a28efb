package guest

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// This file has what a jail's commands need from their driver beside a network.

// request waits for the driver to do something.
func (n *Network) request(request guestwire.Outbound) error {
	asked, err := n.await(request)
	if err != nil {
		return err
	}
	return asked.stream.Close()
}

// openSystem returns once the system folders can be written.
func (n *Network) openSystem() error {
	if n == nil || n.systemOpen.Load() {
		return nil
	}
	if err := n.request(guestwire.Outbound{Kind: guestwire.OutboundSystem}); err != nil {
		return fmt.Errorf("making the system folders writable: %w", err)
	}
	n.systemOpen.Store(true)
	return nil
}

// serveSudo does openSystem for each program that connects, and tells it of any failure.
func (n *Network) serveSudo() {
	listener, err := net.Listen("unix", guestwire.SystemSocket)
	if err != nil {
		// This guest is another's command.
		return
	}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				pauseAfterFailedAccept()
				continue
			}
			if err := n.openSystem(); err != nil {
				_, _ = io.WriteString(client, err.Error())
			}
			_ = client.Close()
		}
	}()
}

// CheckRoom asks the driver, which measures the disk.
func (n *Network) CheckRoom(path string, bytes int64) syscall.Errno {
	switch err := n.request(guestwire.Outbound{Kind: guestwire.OutboundRoom, Path: fmt.Sprintf("%.500s", path), Bytes: bytes}); {
	case err == nil:
		return 0
	case api.HasCode(err, api.CodeExhausted) && !errors.Is(err, errNoDriver):
		return syscall.ENOSPC
	}
	// The C library then writes the blocks.
	return syscall.EOPNOTSUPP
}

// Explain prints on the stderr of a process, and on that of the command that it is part of. An agent that
// runs a sandboxing tool keeps that tool's output from its user.
func (n *Network) Explain(pid int, message string) {
	n.notifier.notify(func() int { return pid }, message)
	leader := pid
	for parent := parentOf(leader); parent > os.Getpid(); parent = parentOf(leader) {
		leader = parent
	}
	stderrOf := func(pid int) (link string) {
		n.notifier.asRoot(func() { link, _ = os.Readlink(fmt.Sprintf("/proc/%d/fd/2", pid)) })
		return link
	}
	if stderrOf(leader) != stderrOf(pid) {
		n.notifier.notify(func() int { return leader }, message)
	}
}

func parentOf(pid int) int {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status")
	_, rest, _ := strings.Cut(string(status), "\nPPid:\t")
	line, _, _ := strings.Cut(rest, "\n")
	parent, _ := strconv.Atoi(line)
	return parent
}
