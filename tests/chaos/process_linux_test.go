package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// patience is for what takes a few seconds on a quiet machine.
const patience = 3 * time.Minute

// eventually returns nil as soon as try does, and else its last error.
func eventually(try func() error) error {
	deadline := time.Now().Add(patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// process is one replica of a service, or one NATS server, over all of its runs.
type process struct {
	name, service, cell string
	// home is a service's GODEL_HOME, and monitor the address of a NATS server's health check.
	home, monitor string
	logPath       string
	command       func() *exec.Cmd
	links         []*link
	disk          *disk
	// double and drain are set for a driver.
	double func(context.Context) error
	drain  func(ctx context.Context, undo bool) error
	// faulted is held during a fault.
	faulted sync.Mutex

	running *os.Process
	exited  chan struct{}
	// logged is where this run begins in the log.
	logged int64
}

func (p *process) start() error {
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	command, exited := p.command(), make(chan struct{})
	command.Stdout, command.Stderr = log, log
	if p.logged, err = log.Seek(0, io.SeekEnd); err != nil {
		return err
	}
	if err := command.Start(); err != nil {
		return err
	}
	p.running, p.exited = command.Process, exited
	go func() {
		_ = command.Wait()
		close(exited)
	}()
	return nil
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return p.running == nil
	}
}

func (p *process) end(signal syscall.Signal) error {
	if p.hasExited() {
		return nil
	}
	_ = p.running.Signal(signal)
	select {
	case <-p.exited:
		return nil
	case <-time.After(patience):
		// This makes it say where it hangs.
		_ = p.running.Signal(syscall.SIGQUIT)
		return fmt.Errorf("%s did not end on %s", p.name, signal)
	}
}

// serve returns once the process serves. As a supervisor would, it starts one that has exited.
func (p *process) serve() error {
	return eventually(func() error {
		if p.hasExited() {
			if err := p.start(); err != nil {
				return err
			}
		}
		if p.monitor != "" {
			return p.checkHealth()
		}
		if !bytes.Contains(p.log(p.logged), []byte("INFO serving")) {
			return fmt.Errorf("%s does not serve", p.name)
		}
		return nil
	})
}

func (p *process) checkHealth() error {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + p.monitor + "/healthz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		var body bytes.Buffer
		_, _ = body.ReadFrom(response.Body)
		return fmt.Errorf("%s: %s", p.name, &body)
	}
	return nil
}

func (p *process) log(from int64) []byte {
	content, _ := os.ReadFile(p.logPath)
	return content[min(from, int64(len(content))):]
}

// disk is a file system of the test's own, in memory.
type disk struct{ dir string }

// diskSize has room for what NATS sets aside for each team. Only what is written takes memory.
const diskSize = 8 << 30

func newDisk(t *testing.T, dir string) *disk {
	require.NoError(t, os.MkdirAll(dir, 0o755))
	require.NoError(t, unix.Mount("chaos", dir, "tmpfs", 0, fmt.Sprint("mode=755,size=", diskSize)))
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return &disk{dir}
}

func (d *disk) resize(size int64) error {
	return unix.Mount("", d.dir, "", unix.MS_REMOUNT, fmt.Sprint("size=", size))
}

// keepFull takes whatever room there is until ctx ends, after shrinking the disk so that there is little.
func (d *disk) keepFull(ctx context.Context) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(d.dir, &stat); err != nil {
		return err
	}
	filler, err := os.Create(filepath.Join(d.dir, "filler"))
	if err != nil {
		return err
	}
	err = d.resize(int64(stat.Blocks-stat.Bfree)*stat.Bsize + 16<<20)
	for block := make([]byte, 1<<20); err == nil && ctx.Err() == nil; {
		if _, err = filler.Write(block); errors.Is(err, syscall.ENOSPC) {
			err = nil
			time.Sleep(10 * time.Millisecond)
		}
	}
	return errors.Join(err, filler.Close(), os.Remove(filler.Name()), d.resize(diskSize))
}
