package guest

import (
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// userOfPort returns a search for the process that has a TCP or UDP socket on a local port.
func userOfPort(port uint16, udp bool) func() int {
	kind := unix.SOCK_STREAM
	if udp {
		kind = unix.SOCK_DGRAM
	}
	return func() int {
		// The newest process is the likeliest.
		for _, pid := range slices.Backward(numbersIn("/proc")) {
			if pid != os.Getpid() && hasSocket(pid, kind, port) {
				return pid
			}
		}
		return 0
	}
}

func numbersIn(path string) (numbers []int) {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers
}

func hasSocket(pid, kind int, port uint16) (found bool) {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	for _, number := range slices.Backward(numbersIn(dir)) {
		if link, _ := os.Readlink(dir + strconv.Itoa(number)); strings.HasPrefix(link, "socket:") {
			withDescriptorOf(pid, number, func(socket int) {
				actual, _ := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_TYPE)
				found = actual == kind && localPort(socket) == port
			})
		}
		if found {
			break
		}
	}
	return found
}

// withDescriptorOf calls use with a copy of another process's descriptor, if it can have one.
func withDescriptorOf(pid, number int, use func(descriptor int)) {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	defer unix.Close(process)
	if descriptor, err := unix.PidfdGetfd(process, number, 0); err == nil {
		defer unix.Close(descriptor)
		use(descriptor)
	}
}

func printFor(pid int, text string) {
	withDescriptorOf(pid, unix.Stderr, func(stderr int) {
		poll := []unix.PollFd{{Fd: int32(stderr), Events: unix.POLLOUT}}
		if _, _ = unix.Poll(poll, 0); poll[0].Revents == unix.POLLOUT && takesMessages(stderr) {
			_, _ = unix.Write(stderr, []byte(text))
		}
	})
}

// takesMessages guards against a daemon that has closed its stderr, and now has a database or a
// network connection under that number.
func takesMessages(descriptor int) bool {
	var status unix.Stat_t
	if unix.Fstat(descriptor, &status) != nil {
		return false
	}
	switch status.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		flags, _ := unix.FcntlInt(uintptr(descriptor), unix.F_GETFL, 0)
		return flags&unix.O_ACCMODE == unix.O_WRONLY
	case unix.S_IFSOCK:
		return localPort(descriptor) == 0
	}
	return true
}
