package sharefs

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

// Serve answers one connection's requests until it closes, and closes it if the guest breaks the
// protocol. A share index that is not in the list gets ESTALE.
func Serve(conn net.Conn, shares []Share) error {
	defer conn.Close()
	reader := bufio.NewReader(conn)
	for {
		message, err := readFrame(reader)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("reading a request for a share: %w", err)
		}
		version := message.number()
		if version != protocolVersion && version != ownerlessVersion {
			_, _ = conn.Write(newReply(unix.EPROTONOSUPPORT).frame())
			return fmt.Errorf("the guest speaks version %d of the share protocol, not %d", version, protocolVersion)
		}
		r := message.request(version)
		if message.err != nil {
			return fmt.Errorf("reading a request for a share: %w", message.err)
		}
		reply := newReply(nil)
		reply.ownerless = version == ownerlessVersion
		if err := answer(shares, r, reply); err != nil {
			reply = newReply(err)
		}
		if _, err := conn.Write(reply.frame()); err != nil {
			return fmt.Errorf("answering a request for a share: %w", err)
		}
	}
}

func newReply(err error) *encoder {
	reply := newFrame(128)
	reply.numbers(uint64(errnoOf(err)))
	return reply
}

func answer(shares []Share, r *request, reply *encoder) error {
	switch {
	case r.share < 0 || r.share >= len(shares):
		return unix.ESTALE
	case r.offset < 0 || r.count > maxData || len(r.data) > maxData || max(r.user, r.group) > maxRelativeID:
		return unix.EINVAL
	case r.op.writes() && !shares[r.share].Writable:
		return unix.EROFS
	}
	s, err := openShare(shares[r.share])
	if err != nil {
		return err
	}
	defer s.close()

	switch r.op {
	case opLookup:
		return s.lookup(r, reply)
	case opCreate:
		return s.create(r, reply)
	case opRename:
		return s.rename(r)
	case opRemove:
		return s.remove(r)
	case opSpace:
		return s.space(reply)
	default:
		return s.answerForFile(r, reply)
	}
}

func (s *openedShare) answerForFile(r *request, reply *encoder) error {
	f, err := s.find(r.path, r.identity)
	if err != nil {
		return err
	}
	switch r.op {
	case opStat:
		reply.attributes(f.attributes)
		return nil
	case opChange:
		return s.change(f, r, reply)
	case opReadlink:
		return readlink(f, reply)
	case opList:
		return s.list(f, r, reply)
	case opRead:
		return s.read(f, r, reply)
	case opWrite, opAppend:
		return s.write(f, r, reply)
	case opSync:
		return s.sync(f)
	case opLink:
		return s.link(f, r, reply)
	default:
		return unix.ENOSYS
	}
}

func (s *openedShare) space(reply *encoder) error {
	var disk unix.Statfs_t
	if err := unix.Fstatfs(s.root, &disk); err != nil {
		return err
	}
	unit := uint64(disk.Frsize)
	total, free, available := disk.Blocks*unit, disk.Bfree*unit, disk.Bavail*unit
	if s.Quota != nil {
		size, left := s.Quota.space()
		total, available = uint64(size), min(available, uint64(left))
		free = available
	}
	reply.numbers(total, free, available, disk.Files, disk.Ffree)
	return nil
}
