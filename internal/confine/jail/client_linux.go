package jail

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"godel.dev/godel/internal/confine/cgroup"
)

const (
	// channels is how many calls a jailer runs at once, each on a socket of its own from fd 3 on.
	channels = 4
	// maxRequestSize is what one datagram of a default socket buffer holds.
	maxRequestSize = 200 << 10
)

// Jailer is the driver's handle on the helper process, which it starts again if that dies.
type Jailer struct {
	config Config

	mutex  sync.Mutex
	helper *helper
}

type helper struct {
	command *exec.Cmd
	all     []*net.UnixConn
	free    chan *net.UnixConn
	exited  chan struct{}
}

// Start starts a jailer and waits for its template.
func Start(config Config) (*Jailer, error) {
	jailer := &Jailer{config: config}
	_, err := jailer.running()
	return jailer, err
}

// Launch forks a guest into new namespaces and the group, and returns its pid. Unless beside is 0, the
// guest has the host ids of the one with that pid.
func (j *Jailer) Launch(group cgroup.Group, account Account, files Files, beside int) (int, error) {
	return j.call(jailerRequest{Launch: &group, Account: account, Pid: beside}, syscall.UnixRights(files.descriptors()...))
}

// Run starts godel-guest with root's rights over all the jails' files and processes, and does not wait for it.
func (j *Jailer) Run(arguments []string, stdin, stdout, stderr *os.File) error {
	_, err := j.call(jailerRequest{Run: arguments}, syscall.UnixRights(int(stdin.Fd()), int(stdout.Fd()), int(stderr.Fd())))
	return err
}

// ShowsOwners reports whether, as an Overlay's Host, a folder has its owners. Otherwise it is nobody's.
func (j *Jailer) ShowsOwners(dir string) bool {
	_, err := j.call(jailerRequest{Probe: dir}, nil)
	return err == nil
}

// Attach adds mounts, in order, to the jail of a guest that is ready. The first call comes before the
// first command.
func (j *Jailer) Attach(pid int, mounts []Mount) error {
	_, err := j.call(jailerRequest{Pid: pid, Mounts: mounts}, nil)
	return err
}

// Close ends the helper process.
func (j *Jailer) Close() {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.helper != nil {
		j.helper.stop()
	}
}

func (j *Jailer) call(request jailerRequest, rights []byte) (int, error) {
	message, err := json.Marshal(request)
	if err != nil {
		return 0, err
	}
	for first := true; ; first = false {
		helper, err := j.running()
		if err != nil {
			return 0, err
		}
		pid, err := helper.call(message, rights)
		// A helper that had died unnoticed never got the request, so the next one can have it.
		if !first || !errors.Is(err, syscall.EPIPE) {
			return pid, err
		}
		<-helper.exited
	}
}

func (h *helper) call(message, rights []byte) (int, error) {
	channel := <-h.free
	defer func() { h.free <- channel }()
	if _, _, err := channel.WriteMsgUnix(message, rights, nil); err != nil {
		return 0, fmt.Errorf("calling the jailer: %w", err)
	}
	return readReply(channel)
}

func readReply(channel *net.UnixConn) (int, error) {
	buffer := make([]byte, 16<<10)
	length, err := channel.Read(buffer)
	if err != nil {
		return 0, fmt.Errorf("the jailer gave no answer: %w", err)
	}
	var reply jailerReply
	if err := json.Unmarshal(buffer[:length], &reply); err != nil {
		return 0, fmt.Errorf("the jailer gave no answer: %w", err)
	}
	if reply.Error != "" {
		return 0, errors.New(reply.Error)
	}
	return reply.Pid, nil
}

func (j *Jailer) running() (*helper, error) {
	j.mutex.Lock()
	defer j.mutex.Unlock()
	if j.helper != nil {
		select {
		case <-j.helper.exited:
			j.helper.stop()
		default:
			return j.helper, nil
		}
	}
	var err error
	j.helper, err = startHelper(j.config)
	return j.helper, err
}

func startHelper(config Config) (*helper, error) {
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	h := &helper{free: make(chan *net.UnixConn, channels), exited: make(chan struct{})}
	h.command = exec.Command(config.Guest, "jailer")
	h.command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS, Setsid: true}
	finish := func(int) error { return nil }
	if config.HostID == 0 {
		var release func()
		finish, release = withoutRoot(h.command, config)
		defer release()
	}
	h.command.Env, h.command.Stderr = []string{}, os.Stderr
	// The helper does nothing until it has its settings.
	settings, err := h.command.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err = h.start(); err == nil {
		err = finish(h.command.Process.Pid)
	}
	if err == nil {
		_, err = settings.Write(encoded)
	}
	if _ = settings.Close(); err != nil {
		h.stop()
		return nil, err
	}
	// The first reply says whether the template could be built.
	if _, err := readReply(h.all[0]); err != nil {
		h.stop()
		return nil, err
	}
	return h, nil
}

func (h *helper) start() error {
	for range channels {
		ours, theirs, err := SocketPair(syscall.SOCK_SEQPACKET)
		if err != nil {
			return err
		}
		defer theirs.Close()
		channel, err := asUnixConn(ours)
		if err != nil {
			return err
		}
		h.command.ExtraFiles, h.all = append(h.command.ExtraFiles, theirs), append(h.all, channel)
		h.free <- channel
	}
	if err := h.command.Start(); err != nil {
		return fmt.Errorf("creating namespaces: %w", err)
	}
	go func() {
		_ = h.command.Wait()
		close(h.exited)
	}()
	return nil
}

func (h *helper) stop() {
	for _, channel := range h.all {
		_ = channel.Close()
	}
	if h.command.Process != nil {
		<-h.exited
	}
}

func asUnixConn(file *os.File) (*net.UnixConn, error) {
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
