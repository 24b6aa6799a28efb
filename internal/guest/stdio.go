package guest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

// endOfInput is ^D.
const endOfInput = 4

// stdio is both ends of a command's standard streams.
type stdio struct {
	// theirs become the command's descriptors 0, 1 and 2.
	theirs [3]*os.File
	// input is nil unless the command's input can be written to.
	input    *os.File
	outputs  map[frame.Kind]*os.File
	terminal bool

	inputEnded atomic.Bool
	// midLine says that the last byte of input did not end a line.
	midLine atomic.Bool
	// collecting counts the outputs that may still write to the log.
	collecting sync.WaitGroup
}

func openPipes(writable bool) (*stdio, error) {
	s := &stdio{outputs: map[frame.Kind]*os.File{}}
	var errs [3]error
	if writable {
		s.theirs[0], s.input, errs[0] = os.Pipe()
	} else {
		// Not a closed pipe: programs such as rg change what they do when their input is a pipe.
		s.theirs[0], errs[0] = os.Open(os.DevNull)
	}
	s.outputs[frame.Stdout], s.theirs[1], errs[1] = os.Pipe()
	s.outputs[frame.Stderr], s.theirs[2], errs[2] = os.Pipe()
	if err := cmp.Or(errs[:]...); err != nil {
		s.close()
		return nil, fmt.Errorf("opening the command's standard streams: %w", err)
	}
	return s, nil
}

func openTerminal(size api.TerminalSize) (*stdio, error) {
	blocking, theirs, err := pty.Open()
	if err != nil {
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	defer blocking.Close()
	// pty.Open leaves its file in blocking mode, where it would hold a thread and have no deadlines.
	descriptor, err := unix.FcntlInt(blocking.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		_ = theirs.Close()
		return nil, fmt.Errorf("opening a terminal: %w", err)
	}
	if err := unix.SetNonblock(descriptor, true); err != nil {
		_, _ = unix.Close(descriptor), theirs.Close()
		return nil, fmt.Errorf("setting up a terminal: %w", err)
	}
	ours := os.NewFile(uintptr(descriptor), "terminal")
	s := &stdio{
		theirs:   [3]*os.File{theirs, theirs, theirs},
		input:    ours,
		outputs:  map[frame.Kind]*os.File{frame.Stdout: ours},
		terminal: true,
	}
	if err := s.resize(size); err != nil {
		s.close()
		return nil, fmt.Errorf("setting up a terminal: %w", err)
	}
	return s, nil
}

func (s *stdio) closeTheirs() {
	for _, file := range s.theirs {
		_ = file.Close()
	}
}

// close is for a command that did not start.
func (s *stdio) close() {
	s.closeTheirs()
	_ = s.input.Close()
	for _, output := range s.outputs {
		_ = output.Close()
	}
}

// collect moves a started command's output to keep.
func (s *stdio) collect(keep func(frame.Kind, []byte), memory *memory) {
	// A terminal stays open until the exit, or a command that closed its own descriptors of it
	// would be hung up on.
	if !s.terminal {
		s.closeTheirs()
	}
	for kind, file := range s.outputs {
		s.collecting.Add(1)
		go pump(file, func(data []byte) {
			memory.used()
			keep(kind, data)
		}, s.collecting.Done)
	}
}

// finish returns when all that the command wrote before it exited is in log.
func (s *stdio) finish(log *outputLog) {
	for _, output := range s.outputs {
		_ = output.SetDeadline(longAgo)
	}
	log.stopBlocking()
	s.collecting.Wait()
	if s.terminal {
		s.closeTheirs()
	} else {
		_ = s.input.Close()
	}
}

// pump passes what it reads to keep until the end, or until a deadline says that the command has
// exited. What background processes write after that is read and dropped, to spare them SIGPIPE.
func pump(file *os.File, keep func([]byte), kept func()) {
	defer file.Close()
	raw, err := file.SyscallConn()
	if err != nil {
		kept()
		return
	}
	if err := readAll(raw, keep); !errors.Is(err, os.ErrDeadlineExceeded) {
		kept()
		return
	}
	_ = raw.Control(func(descriptor uintptr) {
		// A background process can refill the pipe for ever, but the command's own bytes come first.
		for left := pipeCapacity(descriptor); left > 0; {
			count, _ := readOnce(descriptor, keep)
			if count <= 0 {
				break
			}
			left -= count
		}
	})
	kept()
	_ = file.SetReadDeadline(time.Time{})
	_ = readAll(raw, func([]byte) {})
}

// readAll returns nil at the end of the stream, which a terminal reports as an error.
func readAll(raw syscall.RawConn, use func([]byte)) error {
	var count int
	attempt := func(descriptor uintptr) (done bool) {
		var err error
		count, err = readOnce(descriptor, use)
		return !errors.Is(err, syscall.EAGAIN)
	}
	for {
		if err := raw.Read(attempt); err != nil || count <= 0 {
			return err
		}
	}
}

// readOnce does not wait, so that a quiet command holds no buffer.
func readOnce(descriptor uintptr, use func([]byte)) (int, error) {
	borrowed := buffers.Get().(*buffer)
	defer buffers.Put(borrowed)
	for {
		count, err := syscall.Read(int(descriptor), borrowed[:])
		if count > 0 {
			use(borrowed[:count])
		}
		if !errors.Is(err, syscall.EINTR) {
			return count, err
		}
	}
}

// Write sends input to the command.
func (s *stdio) Write(data []byte) (int, error) {
	if s.inputEnded.Load() {
		return 0, api.Errorf(api.CodeConflict, "the command's input has been closed")
	}
	if len(data) > 0 {
		last := data[len(data)-1]
		s.midLine.Store(last != '\n' && last != '\r' && last != endOfInput)
	}
	return s.input.Write(data)
}

func (s *stdio) endInput() error {
	if !s.terminal {
		s.inputEnded.Store(true)
		return s.input.Close()
	}
	keys := []byte{endOfInput}
	if s.midLine.Load() {
		// In the middle of a line the first ^D only sends that line.
		keys = append(keys, endOfInput)
	}
	_, err := s.Write(keys)
	return err
}

func (s *stdio) resize(size api.TerminalSize) error {
	raw, err := s.input.SyscallConn()
	if err != nil {
		return err
	}
	window := unix.Winsize{Row: cmp.Or(size.Rows, 24), Col: cmp.Or(size.Cols, 80)}
	// Control fails only once the terminal is closed, when its size no longer matters.
	_ = raw.Control(func(descriptor uintptr) { err = unix.IoctlSetWinsize(int(descriptor), unix.TIOCSWINSZ, &window) })
	return err
}
