package guest

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
)

// launcher is the one thread that forks. Commands inherit what is set on that thread alone, such
// as a cgroup and a seccomp filter, while the rest of the guest stays free of it.
type launcher struct {
	forks  chan func()
	around func(fork func())
}

// startLauncher returns at once, and sends the outcome of preparing the thread on ready.
func startLauncher(config Config) (l *launcher, ready <-chan error) {
	l = &launcher{forks: make(chan func()), around: config.AroundFork}
	if l.around == nil {
		l.around = func(fork func()) { fork() }
	}
	prepared := make(chan error, 1)
	goOnOwnThread(func() {
		err := unblockSignals()
		if err == nil && config.PrepareLauncher != nil {
			err = config.PrepareLauncher()
		}
		if err != nil {
			prepared <- fmt.Errorf("preparing the thread that starts commands: %w", err)
			return
		}
		prepared <- nil
		for fork := range l.forks {
			fork()
		}
	})
	return l, prepared
}

// goOnOwnThread runs work on a thread that is not the main one, and that ends with it.
func goOnOwnThread(work func()) {
	go func() {
		runtime.LockOSThread()
		if !onMainThread() {
			work()
			return
		}
		// Holding the main thread keeps the next goroutine off it.
		defer runtime.UnlockOSThread()
		placed := make(chan struct{})
		goOnOwnThread(func() {
			close(placed)
			work()
		})
		<-placed
	}()
}

func (l *launcher) fork(cmd *command, streams *stdio) (pid int, err error) {
	attributes := &syscall.ProcAttr{
		Dir: cmd.workdir,
		Env: cmd.env,
		Sys: &syscall.SysProcAttr{Setsid: true, Setctty: streams.terminal, Credential: cmd.credential},
	}
	for _, file := range streams.theirs {
		// Fd also puts the file in blocking mode, as commands expect.
		attributes.Files = append(attributes.Files, file.Fd())
	}
	err = syscall.ECANCELED
	done := make(chan struct{})
	l.forks <- func() {
		defer close(done)
		l.around(func() { pid, err = syscall.ForkExec(cmd.program, cmd.argv, attributes) })
	}
	<-done
	return pid, err
}

// surviveSignals catches the signals that would end or stop a Go program. The kernel shields PID 1
// only from signals without a handler, and Go installs handlers. Catching them, unlike ignoring
// them, also gives commands the default dispositions whatever the guest inherited.
func surviveSignals() {
	signal.Notify(make(chan os.Signal, 1),
		syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGABRT,
		syscall.SIGILL, syscall.SIGTRAP, syscall.SIGBUS, syscall.SIGFPE, syscall.SIGSEGV, syscall.SIGSYS,
		syscall.SIGTSTP, syscall.SIGTTIN, syscall.SIGTTOU, platformFault)
}

// hideListedDescriptors keeps what the guest inherited, such as its listener, from commands.
func hideListedDescriptors(listing string) error {
	directory, err := os.Open(listing)
	if err != nil {
		return err
	}
	defer directory.Close()
	names, err := directory.Readdirnames(-1)
	for _, name := range names {
		if descriptor, err := strconv.Atoi(name); err == nil && descriptor > 2 {
			syscall.CloseOnExec(descriptor)
		}
	}
	return err
}
