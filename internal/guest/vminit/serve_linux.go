package vminit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/confine/sharefs"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

type machine struct {
	link     string
	channels [2][]int
	cgroups  cgroup.Group
	jailer   *jail.Inside
	host     host
	shares   *sharefs.Client

	// changing makes calls take turns.
	changing sync.Mutex
	guest    atomic.Pointer[guest]
	diskFull atomic.Int32
}

// host is the driver's latest session.
type host struct {
	mutex   sync.Mutex
	session *yamux.Session
	// replaced is closed when there is a later one.
	replaced chan struct{}
}

func (h *host) set(session *yamux.Session) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.session != nil {
		_ = h.session.Close()
		close(h.replaced)
	}
	h.session, h.replaced = session, make(chan struct{})
}

// open waits for as long as the driver is away.
func (h *host) open() (net.Conn, error) {
	for {
		h.mutex.Lock()
		session, replaced := h.session, h.replaced
		h.mutex.Unlock()
		if stream, err := session.Open(); err == nil {
			return stream, nil
		}
		<-replaced
	}
}

func (m *machine) serve() error {
	listener, err := vmwire.Listen(m.link, m.channels[vmwire.InitChannel]...)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		session, err := yamux.Server(conn, guestwire.SessionConfig())
		if err != nil {
			return err
		}
		m.host.set(session)
		go m.answer(session)
	}
}

func (m *machine) answer(session *yamux.Session) {
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go m.answerCall(stream)
	}
}

func (m *machine) answerCall(stream net.Conn) {
	defer stream.Close()
	var request vmwire.Request
	_, encoded, err := guestwire.ReadFrame(stream, 1<<20)
	if err != nil || json.Unmarshal(encoded, &request) != nil {
		return
	}
	reply := vmwire.Reply{Version: vmwire.Version}
	switch request.Operation {
	case vmwire.OpStatus:
		m.status(request, &reply)
	case vmwire.OpExport:
	default:
		if err := m.change(request); err != nil {
			reply.Error = fmt.Sprintf("%.600s", err)
		}
	}
	if frame.NewWriter(stream).WriteJSON(frame.Header, reply) == nil && request.Operation == vmwire.OpExport {
		g := m.guest.Load()
		written := overlaystream.Part{Dir: g.writtenDir(request.Tree), OwnershipOf: overlaystream.OwnedAsSeen(g.User, g.Group)}
		if err := written.Write(stream, nil); err != nil {
			fmt.Fprintln(os.Stderr, "godel: reading out", request.Tree, "failed:", err)
		}
	}
}

func (m *machine) change(request vmwire.Request) error {
	m.changing.Lock()
	defer m.changing.Unlock()
	current := m.guest.Load()
	switch request.Operation {
	case vmwire.OpStart:
		return errors.Join(greet(request), m.start(*request.Guest))
	case vmwire.OpGreet:
		return greet(request)
	case vmwire.OpUnbind:
		return m.unbind(current)
	case vmwire.OpBind:
		return errors.Join(setClock(request.Now), m.bind(request.Bind))
	case vmwire.OpOpenSystem:
		return m.openSystem(current, request.Paths)
	case vmwire.OpFreeze:
		return current.cgroup.Freeze(context.Background(), current.pid)
	case vmwire.OpThaw:
		return current.cgroup.Thaw()
	case vmwire.OpSync:
		unix.Sync()
		return nil
	}
	return fmt.Errorf("this VM is too old for %q", request.Operation)
}

func setClock(now int64) error {
	return os.NewSyscallError("clock_settime", unix.ClockSettime(unix.CLOCK_REALTIME, new(unix.NsecToTimespec(now))))
}

// greet makes a clone differ from its siblings.
func greet(request vmwire.Request) error {
	random, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(random)
	if _, err = unix.Write(random, request.Entropy); err == nil {
		err = errors.Join(unix.IoctlSetPointerInt(random, unix.RNDADDTOENTCNT, 8*len(request.Entropy)), unix.IoctlSetInt(random, unix.RNDRESEEDCRNG, 0))
	}
	return errors.Join(os.NewSyscallError("reseeding", err), setClock(request.Now))
}

func (m *machine) status(request vmwire.Request, reply *vmwire.Reply) {
	// The clock stands still while the VM is saved. It is never set back, as the call may be an old one.
	if time.Until(time.Unix(0, request.Now)) > 100*time.Millisecond {
		_ = setClock(request.Now)
	}
	current := m.guest.Load()
	var disk unix.Statfs_t
	if unix.Statfs(ownDir, &disk) == nil && (int64(disk.Bavail)*disk.Bsize < int64(256*api.KiB) || disk.Ffree == 0) {
		m.diskFull.Add(1)
	}
	reply.OutOfMemory, reply.RefusedForks = current.cgroup.Hits()
	reply.DiskFull, reply.Untouched = int(m.diskFull.Load()), current.isUntouched()
}

func isEmpty(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return false
	}
	defer folder.Close()
	_, err = folder.Readdirnames(1)
	return errors.Is(err, io.EOF)
}
