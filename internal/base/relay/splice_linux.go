package relay

import (
	"cmp"
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

const (
	pipeSize = 1 << 20
	// maxPipes is small because Linux shrinks all of a user's new pipes once theirs hold 64 MiB, and
	// without root the sandboxes are the same user. That also rules out io.Copy, which keeps a pipe
	// for each idle connection.
	maxPipes = 8
)

// kernelPipe is opened when it is first needed, and is empty while it is in the pool.
type kernelPipe struct {
	open bool
	ends [2]int
}

var kernelPipes = func() chan *kernelPipe {
	pool := make(chan *kernelPipe, maxPipes)
	for range maxPipes {
		pool <- new(kernelPipe)
	}
	return pool
}()

func getPipe() *kernelPipe {
	select {
	case pipe := <-kernelPipes:
		if !pipe.open && unix.Pipe2(pipe.ends[:], unix.O_CLOEXEC|unix.O_NONBLOCK) == nil {
			pipe.open = true
			_, _ = unix.FcntlInt(uintptr(pipe.ends[0]), unix.F_SETPIPE_SZ, pipeSize)
		}
		if pipe.open {
			return pipe
		}
		kernelPipes <- pipe
	default:
	}
	return nil
}

func (p *kernelPipe) release(empty bool) {
	if !empty {
		_, _, p.open = unix.Close(p.ends[0]), unix.Close(p.ends[1]), false
	}
	kernelPipes <- p
}

// splice moves what from has ready without copying it. It returns 0 and no error if it cannot, and
// then the caller copies, which is also how the end of from is found.
func splice(to, from *net.TCPConn, most int) (count int, err error) {
	source, sourceErr := from.SyscallConn()
	sink, sinkErr := to.SyscallConn()
	if sourceErr != nil || sinkErr != nil {
		return 0, net.ErrClosed
	}
	var pipe *kernelPipe
	var failure error
	err = source.Read(func(socket uintptr) bool {
		if pipe = getPipe(); pipe == nil {
			failure = nil
			return true
		}
		if count, failure = spliceSome(int(socket), pipe.ends[1], min(most, pipeSize)); count == 0 {
			pipe.release(true)
		}
		return !errors.Is(failure, unix.EAGAIN)
	})
	if count == 0 {
		return 0, cmp.Or(err, failure)
	}
	left := count
	err = sink.Write(func(socket uintptr) bool {
		for failure = nil; left > 0 && failure == nil; {
			var moved int
			moved, failure = spliceSome(pipe.ends[0], int(socket), left)
			left -= moved
		}
		return !errors.Is(failure, unix.EAGAIN)
	})
	if pipe.release(left == 0); err != nil || failure != nil {
		return 0, errUnwritable
	}
	return count, nil
}

func spliceSome(from, to, most int) (int, error) {
	for {
		count, err := unix.Splice(from, nil, to, nil, most, unix.SPLICE_F_NONBLOCK)
		if !errors.Is(err, unix.EINTR) {
			return max(int(count), 0), err
		}
	}
}
