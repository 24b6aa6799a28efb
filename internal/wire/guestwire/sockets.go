package guestwire

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
)

// maxUntaken bounds the descriptors that a hostile peer can leave with this side.
const maxUntaken = 1024

// socketCarrier is a Unix connection on whose bytes descriptors ride along.
type socketCarrier struct {
	conn *net.UnixConn

	sending sync.Mutex
	// outgoing is the control message for the next write.
	outgoing atomic.Pointer[[]byte]

	control [32]byte
	lock    sync.Mutex
	closed  bool
	arrived map[uint64]int
}

// send attaches socket to a write no later than the one that announce makes.
func (c *socketCarrier) send(socket syscall.Conn, announce func(inode uint64) error) error {
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	controlErr := raw.Control(func(descriptor uintptr) {
		c.outgoing.Store(new(syscall.UnixRights(int(descriptor))))
		err = announce(socketInode(int(descriptor)))
		c.outgoing.Store(nil)
	})
	return errors.Join(controlErr, err)
}

// socketInode is 0 for anything but a socket.
func socketInode(descriptor int) uint64 {
	var status syscall.Stat_t
	if syscall.Fstat(descriptor, &status) != nil || status.Mode&syscall.S_IFMT != syscall.S_IFSOCK {
		return 0
	}
	return status.Ino
}

func (c *socketCarrier) Write(data []byte) (int, error) {
	sent := 0
	if rights := c.outgoing.Swap(nil); rights != nil {
		// If the descriptor cannot go, the bytes still must: only its own stream fails.
		sent, _, _ = c.conn.WriteMsgUnix(data, *rights, nil)
		if sent = max(sent, 0); sent == len(data) {
			return sent, nil
		}
	}
	rest, err := c.conn.Write(data[sent:])
	return sent + rest, err
}

func (c *socketCarrier) Read(into []byte) (int, error) {
	count, controlSize, _, _, err := c.conn.ReadMsgUnix(into, c.control[:])
	if controlSize > 0 {
		messages, _ := syscall.ParseSocketControlMessage(c.control[:controlSize])
		for _, message := range messages {
			descriptors, _ := syscall.ParseUnixRights(&message)
			for _, descriptor := range descriptors {
				c.keep(descriptor)
			}
		}
	}
	return max(count, 0), err
}

func (c *socketCarrier) keep(descriptor int) {
	// Lingering would make a close block.
	_ = syscall.SetsockoptLinger(descriptor, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{})
	inode := socketInode(descriptor)
	c.lock.Lock()
	defer c.lock.Unlock()
	if _, repeated := c.arrived[inode]; repeated || inode == 0 || c.closed || len(c.arrived) == maxUntaken {
		_ = syscall.Close(descriptor)
		return
	}
	if c.arrived == nil {
		c.arrived = map[uint64]int{}
	}
	c.arrived[inode] = descriptor
}

func (c *socketCarrier) take(inode uint64) (net.Conn, error) {
	c.lock.Lock()
	descriptor, found := c.arrived[inode]
	delete(c.arrived, inode)
	c.lock.Unlock()
	if !found {
		return nil, errors.New("a socket did not arrive")
	}
	file := os.NewFile(uintptr(descriptor), "socket")
	defer file.Close()
	conn, err := net.FileConn(file)
	if _, isTCP := conn.(*net.TCPConn); err == nil && !isTCP {
		_ = conn.Close()
		return nil, errors.New("a socket is not TCP")
	}
	return conn, err
}

func (c *socketCarrier) Close() error {
	c.lock.Lock()
	for _, descriptor := range c.arrived {
		_ = syscall.Close(descriptor)
	}
	c.closed, c.arrived = true, nil
	c.lock.Unlock()
	return c.conn.Close()
}
