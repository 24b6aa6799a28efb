package jail

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// liveFile stands in for a file of the kernel's, whose content is made when it is read. The guest holds a lease on
// it, so whoever opens it waits until the guest has written it. A FUSE mount for each jail would cost far more.
type liveFile struct {
	*os.File
	content func() []byte
}

// whileOpen is how often a file is written while the lease cannot be had.
const whileOpen = 100 * time.Millisecond

func (f liveFile) write() {
	content := f.content()
	_, _ = f.WriteAt(content, 0)
	_ = f.Truncate(int64(len(content)))
}

func (f liveFile) setLease(kind int) bool {
	_, err := unix.FcntlInt(f.Fd(), unix.F_SETLEASE, kind)
	return err == nil
}

// isLeased is false as soon as somebody waits.
func (f liveFile) isLeased() bool {
	kind, _ := unix.FcntlInt(f.Fd(), unix.F_GETLEASE, 0)
	return kind == unix.F_WRLCK
}

func keepCurrent(files []liveFile) {
	opened := make(chan os.Signal, 1)
	signal.Notify(opened, unix.SIGIO)
	var leased []liveFile
	for _, file := range files {
		if file.setLease(unix.F_WRLCK) {
			leased = append(leased, file)
		} else {
			// Leases are turned off on this host, so the file keeps what is true now.
			file.write()
		}
	}
	go func() {
		var later <-chan time.Time
		for {
			retries := false
			select {
			case <-opened:
			case <-later:
				retries, later = true, nil
			}
			for _, file := range leased {
				if file.isLeased() {
					continue
				}
				file.write()
				if file.setLease(unix.F_UNLCK); (!retries || !file.setLease(unix.F_WRLCK)) && later == nil {
					later = time.After(whileOpen)
				}
			}
		}
	}()
}
