package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/tests/setup"
)

// statusSize reads one of the sizes in a /proc/PID/status.
func statusSize(status, field string) api.Size {
	var kilobytes api.Size
	_, rest, _ := strings.Cut(status, field+":")
	_, _ = fmt.Sscan(rest, &kilobytes)
	return kilobytes * api.KiB
}

// peakOf runs the CLI and returns the most memory that it had.
func (r *rig) peakOf(ctx context.Context, s *stack, args ...string) (api.Size, error) {
	command := r.command(ctx, s, args...)
	if _, err := setup.Output(command); err != nil {
		return 0, err
	}
	return api.Size(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * api.KiB, nil
}

// benchLargeFile copies a file into a sandbox, snapshots it, starts another from that, and copies it out.
func benchLargeFile(ctx context.Context, r *rig, options options, results *results) error {
	s := r.poolless
	sandbox, err := s.Spawn(ctx, api.Spawn{}, client.SpawnOptions{})
	if err != nil {
		return err
	}
	in, out := filepath.Join(r.dir, "large.in"), filepath.Join(r.dir, "large.out")
	if _, err := setup.Output(setup.Shell(ctx, `head -c "$1" /dev/urandom > "$2"`, fmt.Sprint(int64(options.fileSize)), in)); err != nil {
		return err
	}
	daemon, _ := home.Home(s.home).Stack()
	proc := fmt.Sprint("/proc/", daemon.Process.Pid)
	// This sets the peak back to the present size.
	if err := os.WriteFile(proc+"/clear_refs", []byte("5"), 0); err != nil {
		return err
	}
	daemonBefore, _ := os.ReadFile(proc + "/status")
	guestBefore, err := s.sh(ctx, sandbox.ID, "cat /proc/1/status")
	idleCLI, idleErr := r.peakOf(ctx, s, "get", sandbox.ID)
	uploading, uploadErr := r.peakOf(ctx, s, "cp", in, sandbox.ID+":large")
	children, forkErr := s.Fork(ctx, sandbox.ID, api.Fork{}, client.ForkOptions{})
	if err := errors.Join(err, idleErr, uploadErr, forkErr); err != nil {
		return err
	}
	downloading, err := r.peakOf(ctx, s, "cp", children[0].ID+":large", out)
	if _, compareErr := setup.Output(setup.Shell(ctx, `cmp "$1" "$2" && rm "$1" "$2"`, in, out)); errors.Join(err, compareErr) != nil {
		return errors.Join(err, compareErr)
	}
	daemonAfter, _ := os.ReadFile(proc + "/status")
	var guestPeak api.Size
	for _, id := range []string{sandbox.ID, children[0].ID} {
		status, statusErr := s.sh(ctx, id, "cat /proc/1/status; rm large")
		guestPeak, err = max(guestPeak, statusSize(status, "VmHWM")), errors.Join(err, statusErr)
	}
	const most = 64 * api.MiB
	for _, grown := range []struct {
		process string
		by      api.Size
	}{
		{"godeld", statusSize(string(daemonAfter), "VmHWM") - statusSize(string(daemonBefore), "VmRSS")},
		{"the guest", guestPeak - statusSize(guestBefore, "VmRSS")},
		{"the CLI", max(uploading, downloading, idleCLI) - idleCLI},
	} {
		name := fmt.Sprintf("%s in, forked and out: %s grew by %s", options.fileSize, grown.process, grown.by.Rough())
		results.targets = append(results.targets, target{name, most.String(), float64(grown.by) / float64(most), 1})
	}
	return err
}
