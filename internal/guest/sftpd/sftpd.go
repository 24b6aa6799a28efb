// Package sftpd serves version 3 of SFTP, with the extensions that OpenSSH's clients use.
//
// It is written here because the libraries for this also link an SSH client, which every guest would carry.
package sftpd

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// The kinds of packets.
const (
	kindInit, kindVersion                                 = 1, 2
	kindOpen, kindClose, kindRead, kindWrite              = 3, 4, 5, 6
	kindLstat, kindFstat, kindSetstat, kindFsetstat       = 7, 8, 9, 10
	kindOpendir, kindReaddir, kindRemove, kindMkdir       = 11, 12, 13, 14
	kindRmdir, kindRealpath, kindStat, kindRename         = 15, 16, 17, 18
	kindReadlink, kindSymlink, kindExtended               = 19, 20, 200
	kindStatus, kindHandle, kindData, kindName, kindAttrs = 101, 102, 103, 104, 105
	kindExtendedReply                                     = 201
)

const (
	version = 3
	// maxPacket is the most that OpenSSH takes, and maxData what fits in one beside the other fields.
	maxPacket = 256 << 10
	maxData   = maxPacket - 1024
)

type server struct {
	resolve func(name string) string
	files   map[string]*openFile
	opened  int
	// buffer is reused for the replies to reads.
	buffer reply
}

type openFile struct {
	*os.File
	appends bool
}

// Serve answers requests in their order until in ends. resolve gives the real path for a client's.
func Serve(in io.Reader, out io.Writer, resolve func(name string) string) error {
	s := &server{resolve: resolve, files: map[string]*openFile{}, buffer: make(reply, 4+maxData)}
	requests, replies, packet := bufio.NewReader(in), bufio.NewWriterSize(out, 64<<10), make([]byte, maxPacket)
	for {
		if _, err := io.ReadFull(requests, packet[:4]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := binary.BigEndian.Uint32(packet)
		if size < 5 || size > maxPacket {
			return fmt.Errorf("a packet of %d bytes is not SFTP", size)
		}
		if _, err := io.ReadFull(requests, packet[:size]); err != nil {
			return err
		}
		// In the first packet and its answer the version takes the place of the id.
		id := binary.BigEndian.Uint32(packet[1:])
		kind, answer := s.answer(packet[0], &request{rest: packet[5:size]})
		if kind == kindVersion {
			id = version
		}
		_, _ = replies.Write(append(reply{}.uint32(uint32(5+len(answer))), kind).uint32(id))
		_, _ = replies.Write(answer)
		// Flush returns the error of those writes too.
		if err := replies.Flush(); err != nil {
			return err
		}
	}
}

func (s *server) answer(kind byte, r *request) (byte, reply) {
	act := s.parse(kind, r)
	if r.short {
		return status(errBadMessage)
	}
	return act()
}

func status(err error) (byte, reply) {
	const ok, end, noSuchFile, denied, failure, badMessage, unsupported = 0, 1, 2, 3, 4, 5, 8
	var code uint32
	switch {
	case err == nil:
		return kindStatus, reply{}.uint32(ok).string("").string("")
	case errors.Is(err, io.EOF):
		code = end
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		code = noSuchFile
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		code = denied
	case errors.Is(err, errBadMessage):
		code = badMessage
	case errors.Is(err, errors.ErrUnsupported):
		code = unsupported
	default:
		code = failure
	}
	return kindStatus, reply{}.uint32(code).string(err.Error()).string("")
}
