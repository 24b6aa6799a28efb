package chaos

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the faults and the requests")
	faults     = flag.Int("faults", 16, "how many faults to cause")
	hostFaults = flag.Int("host-faults", 16, "how many faults to cause on one host")
	requests   = flag.Int("requests", 200, "how many requests to have acknowledged, at least")
	pace       = flag.Int("rate", 12, "the most calls a second")
	takeovers  = flag.Int("takeovers", 1, "how many takeovers of each kind to measure")
	logDir     = flag.String("logs", "", "a folder in which to keep each process's log")
)

// The test binary runs itself in these roles. The tests have PID, mount and network namespaces of their
// own, so that they can reach nothing else, see every process that they caused, and leave none behind.
const (
	roleVariable                  = "GODEL_CHAOS_ROLE"
	roleInit, roleTests, roleNATS = "init", "tests", "nats"
)

var (
	programs string
	// unconfined is why the tests have no namespaces.
	unconfined error
)

func TestMain(m *testing.M) {
	code, err := play(m, os.Getenv(roleVariable))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func play(m *testing.M, role string) (code int, err error) {
	switch role {
	case roleNATS:
		return 0, serveNATS(os.Args[1])
	case roleInit:
		return beInit()
	}
	if !hosttest.Runs(hosttest.All) {
		return m.Run(), nil
	}
	var remove func()
	if programs, remove, err = hosttest.BuildPrograms("godeld", "godel-guest"); err != nil {
		return 0, err
	}
	defer remove()
	if role == roleTests {
		return m.Run(), nil
	}
	return runConfined(m)
}

func self(role string, args ...string) *exec.Cmd {
	command := exec.Command("/proc/self/exe", args...)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stdout, os.Stderr
	return command
}

func runConfined(m *testing.M) (int, error) {
	// The parent's death signal follows the thread.
	runtime.LockOSThread()
	confined := self(roleInit, os.Args[1:]...)
	confined.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWNS | unix.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	if unconfined = confined.Start(); unconfined != nil {
		return m.Run(), nil //nolint:nilerr // Each test says so.
	}
	if err := confined.Wait(); !errors.As(err, new(*exec.ExitError)) {
		return 0, err
	}
	return 1, nil
}

// beInit reaps the guests whose driver was killed.
func beInit() (int, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, err
	}
	tests := self(roleTests, os.Args[1:]...)
	if err := unix.Mount("proc", "/proc", "proc", 0, ""); err != nil {
		return 0, err
	}
	if err := raiseLoopback(); err != nil {
		return 0, err
	}
	if err := tests.Start(); err != nil {
		return 0, err
	}
	for {
		var status syscall.WaitStatus
		switch pid, err := syscall.Wait4(-1, &status, 0, nil); {
		case pid == tests.Process.Pid:
			return status.ExitStatus(), nil
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		}
	}
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// serveNATS is what `nats-server -c config` does.
func serveNATS(config string) error {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	nats, err := server.NewServer(options)
	if err != nil {
		return err
	}
	nats.ConfigureLogger()
	nats.Start()
	nats.WaitForShutdown()
	return nil
}
