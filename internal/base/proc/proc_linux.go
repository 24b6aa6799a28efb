package proc

import (
	"bytes"
	"context"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var bootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

func birthOf(pid int) (string, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return "", err
	}
	// The fields of proc_pid_stat(5), counted from the one after the program's name.
	const state, threads, startTime = 0, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	// One that is reaped while its line is written has no threads.
	if len(fields) <= startTime || fields[state] == "X" || fields[threads] == "0" || (fields[state] == "Z" && fields[threads] == "1") {
		return "", syscall.ESRCH
	}
	return bootID() + "/" + fields[startTime], nil
}

func (id ID) end(ctx context.Context, signal syscall.Signal) error {
	descriptor, err := unix.PidfdOpen(id.Pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		if !id.Alive() {
			return nil
		}
		return err
	}
	handle := os.NewFile(uintptr(descriptor), "pidfd")
	defer handle.Close()
	// The handle stays with one process, so a check after opening it has no race.
	if !id.Alive() {
		return nil
	}
	if err := unix.PidfdSendSignal(descriptor, signal, nil, 0); err != nil {
		return err
	}
	raw, err := handle.SyscallConn()
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = handle.SetReadDeadline(time.Now()) })()
	return raw.Read(func(uintptr) bool {
		exited, _ := unix.Poll([]unix.PollFd{{Fd: int32(descriptor), Events: unix.POLLIN}}, 0)
		return exited > 0
	})
}
