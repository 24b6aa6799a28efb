package jail

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/confine/cgroup"
)

// server is the jailer process.
type server struct {
	Config
	home     cgroup.Group
	template *template
	ranges   ranges
	// account is that of the latest guest, in a VM.
	account Account
}

// Serve is the jailer's main function, which must run locked to the main thread. It returns when
// the driver is gone.
func Serve() error {
	s := &server{home: cgroup.Own()}
	if err := json.NewDecoder(os.Stdin).Decode(&s.Config); errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	conns := make([]*net.UnixConn, channels)
	for index := range conns {
		var err error
		if conns[index], err = asUnixConn(os.NewFile(uintptr(3+index), "channel")); err != nil {
			return err
		}
	}
	unix.Umask(0o022)
	var err error
	s.template, err = buildTemplate(s.Config)
	if reply(conns[0], 0, err); err != nil {
		return nil //nolint:nilerr // The driver has the error, and explains it better.
	}

	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	driverGone := make(chan struct{}, channels)
	for _, conn := range conns {
		go func() {
			s.serveChannel(conn)
			driverGone <- struct{}{}
		}()
	}
	for {
		select {
		case <-driverGone:
			return nil
		case <-exits:
			for pid := 1; pid > 0; {
				pid, _ = syscall.Wait4(-1, nil, syscall.WNOHANG, nil)
				s.ranges.release(pid)
			}
		}
	}
}

func reply(conn *net.UnixConn, pid int, failure error) {
	result := jailerReply{Pid: pid}
	if failure != nil {
		result.Error = fmt.Sprintf("%.2000s", failure)
	}
	message, _ := json.Marshal(result)
	_, _ = conn.Write(message)
}

func (s *server) serveChannel(conn *net.UnixConn) {
	message, control := make([]byte, maxRequestSize), make([]byte, unix.CmsgSpace(4*maxDescriptors))
	for {
		length, controlLength, _, _, err := conn.ReadMsgUnix(message, control)
		if err != nil {
			return
		}
		var descriptors []int
		if parts, _ := unix.ParseSocketControlMessage(control[:controlLength]); len(parts) > 0 {
			descriptors, _ = unix.ParseUnixRights(&parts[0])
		}
		pid, err := s.handle(message[:length], descriptors)
		closeAll(descriptors)
		reply(conn, pid, err)
	}
}

func (s *server) handle(message []byte, descriptors []int) (pid int, err error) {
	var request jailerRequest
	if err := json.Unmarshal(message, &request); err != nil {
		return 0, err
	}
	switch {
	case request.Launch != nil:
		return s.launch(*request.Launch, request.Account, descriptors, request.Pid)
	case request.Run != nil:
		files := make([]uintptr, len(descriptors))
		for index, descriptor := range descriptors {
			files[index] = uintptr(descriptor)
		}
		return syscall.ForkExec(stagedGuest, append([]string{"godel-guest"}, request.Run...), &syscall.ProcAttr{Files: files})
	case request.Probe != "":
		return 0, s.probeIDMap(request.Probe)
	}
	return 0, s.attach(request.Pid, request.Mounts)
}

func closeAll(descriptors []int) {
	for _, descriptor := range descriptors {
		_ = unix.Close(descriptor)
	}
}

func (s *server) launch(group cgroup.Group, account Account, descriptors []int, beside int) (pid int, err error) {
	if len(descriptors) < 3 {
		return 0, errors.New("the guest's descriptors did not arrive")
	}
	if err := s.template.refresh(); err != nil {
		return 0, err
	}
	first := s.HostID
	if beside != 0 {
		other, err := s.idsOf(beside)
		if err != nil {
			return 0, err
		}
		first = other.first
	} else if s.OwnRanges {
		taken, lock, err := s.ranges.take(s.HostID)
		if err != nil {
			return 0, err
		}
		defer func() { s.ranges.hold(taken, pid) }()
		defer unix.Close(lock)
		first, descriptors = taken, append(slices.Clip(descriptors), lock)
	}
	control, log := uintptr(descriptors[0]), uintptr(descriptors[1])
	attributes := &syscall.ProcAttr{
		Files: []uintptr{control, log, log},
		// One P saves threads and memory, and the guest only moves bytes.
		Env: []string{"GOMAXPROCS=1"},
		Sys: &syscall.SysProcAttr{
			Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET |
				unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP,
			UidMappings: s.idMap(account.User, first), GidMappings: s.idMap(account.Group, first),
			// The driver's supplementary groups are dropped, which takes root or subordinate ids.
			GidMappingsEnableSetgroups: s.HostID != 0 || s.hasOthers(),
			Credential:                 &syscall.Credential{Uid: uint32(account.User), Gid: uint32(account.Group)},
			AmbientCaps:                allCapabilities().list(),
			Setsid:                     true,
		},
	}
	if s.OwnKernel {
		attributes.Sys.Cloneflags &^= unix.CLONE_NEWUSER | unix.CLONE_NEWCGROUP
		attributes.Sys.UidMappings, attributes.Sys.GidMappings, attributes.Sys.GidMappingsEnableSetgroups = nil, nil, false
	}
	for _, descriptor := range descriptors[2:] {
		attributes.Files = append(attributes.Files, uintptr(descriptor))
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = group.Fork(s.home, attributes.Sys, func() (err error) {
		pid, err = syscall.ForkExec(stagedGuest, []string{"godel-guest", "serve"}, attributes)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("creating the sandbox's namespaces: %w", err)
	}
	return pid, nil
}
