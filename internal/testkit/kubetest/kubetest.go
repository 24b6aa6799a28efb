//go:build linux

// Package kubetest runs a Kubernetes of one node for tests and benchmarks: real etcd, API server,
// controllers, scheduler, kubelet and containerd, offline and in namespaces of their own.
//
// Its RuntimeClass "kata" is backed by runc, so it proves nothing about a VM's boundary. Nothing in
// it can be reached from outside, so a program runs itself again with Enter, and there calls Start.
package kubetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

// dirVariable has the cluster's folder, in a process that Enter started.
const dirVariable = "GODEL_TEST_CLUSTER"

// Remedy says how to get what Missing names.
const Remedy = "as root, run .ci/kubernetes and then the tests"

// Program returns the path of one of the cluster's programs, or "".
func Program(name string) string {
	cache, _ := os.UserCacheDir()
	installed := cmp.Or(os.Getenv("GODEL_TEST_KUBERNETES"), filepath.Join(cache, "godel-ci", "kubernetes-1.34.3", "bin"))
	path, err := exec.LookPath(filepath.Join(installed, name))
	if err != nil {
		path, _ = exec.LookPath(name)
	}
	return path
}

func pluginDir() string {
	for _, dir := range []string{"/usr/lib/cni", "/opt/cni/bin"} {
		if _, err := os.Stat(filepath.Join(dir, "ptp")); err == nil {
			return dir
		}
	}
	return ""
}

// Missing names what this host lacks for a cluster, or is "".
func Missing() string {
	for _, name := range slices.Concat(imagePrograms, []string{
		"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl", "containerd", "ctr", "runc", "ip", "nft", "ldd", "openssl",
	}) {
		if Program(name) == "" {
			return name
		}
	}
	switch {
	case pluginDir() == "":
		return "the CNI plugins"
	case os.Geteuid() != 0:
		return "root"
	}
	return ""
}

// Inside reports whether Enter started this process.
func Inside() bool { return os.Getenv(dirVariable) != "" }

// Enter runs this program again, in new namespaces. When that ends, the kernel ends all that it started.
func Enter(ctx context.Context, arguments []string, stdout io.Writer) (err error) {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "godel-cluster-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, removeCgroups(filepath.Base(dir)), os.RemoveAll(dir)) }()
	if err := makeCgroups(filepath.Base(dir)); err != nil {
		return err
	}
	// The shell is the first process, and reaps the containers' shims.
	command := exec.CommandContext(ctx, "sh", append([]string{"-c", `"$@"; exit`, "sh", self}, arguments...)...)
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), dirVariable+"="+dir, "TMPDIR="+dir), stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL,
	}
	// Pdeathsig goes by the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return command.Run()
}

const cgroupMount = "/sys/fs/cgroup"

func hierarchies() []string {
	if _, err := os.Stat(cgroupMount + "/cgroup.controllers"); err == nil {
		return []string{cgroupMount}
	}
	procs, _ := filepath.Glob(cgroupMount + "/*/cgroup.procs")
	for index := range procs {
		procs[index] = filepath.Dir(procs[index])
	}
	return procs
}

func makeCgroups(name string) error {
	for _, parent := range hierarchies() {
		if err := os.MkdirAll(filepath.Join(parent, name), 0o755); err != nil {
			return err
		}
		for _, setting := range []string{"cpuset.cpus", "cpuset.mems"} {
			if content, err := os.ReadFile(filepath.Join(parent, setting)); err == nil {
				_ = os.WriteFile(filepath.Join(parent, name, setting), content, 0)
			}
		}
	}
	return nil
}

func removeCgroups(name string) (err error) {
	for _, parent := range hierarchies() {
		var dirs []string
		_ = filepath.WalkDir(filepath.Join(parent, name), func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
		for _, dir := range slices.Backward(dirs) {
			failed := syscall.Rmdir(dir)
			for deadline := time.Now().Add(10 * time.Second); errors.Is(failed, syscall.EBUSY) && time.Now().Before(deadline); failed = syscall.Rmdir(dir) {
				time.Sleep(10 * time.Millisecond)
			}
			if failed != nil {
				err = errors.Join(err, &fs.PathError{Op: "rmdir", Path: dir, Err: failed})
			}
		}
	}
	return err
}

// isolate gives the namespaces what the daemons write to, whatever their settings.
func isolate(dir string) error {
	const script = `mount -t proc proc /proc
		for dir in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $dir; done
		# The kubelet would set these for the whole machine.
		for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1 vm/panic_on_oom=0 \
			kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
			file=/proc/sys/${setting%=*}
			if [ -e $file ]; then copy=$(mktemp -p /run); echo ${setting#*=} > $copy; mount --bind $copy $file; fi
		done
		mount --make-rshared /
		chmod 755 "$2"
		ip link set lo up
		ip link add node0 type bridge
		ip address add "$1/24" dev node0
		ip link set node0 up`
	_, err := run(exec.Command("sh", "-ec", script, "sh", NodeIP, dir))
	return err
}

func run(command *exec.Cmd) (string, error) {
	var stderr strings.Builder
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%.200s: %w: %s", command, err, stderr.String())
	}
	return strings.TrimSpace(string(output)), err
}
