// Package spool keeps the writing of a fact off the path of what it tells of.
package spool

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"os"
	"sync"
	"time"

	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// gatherTime lets facts share a synced write, and keeps that write off their command's path.
const gatherTime = 200 * time.Millisecond

// maxRefused bounds the facts in memory, for when the disk is full and the bus is down as well.
const maxRefused = 1000

// Spool holds facts in a file, one a line, until the log has them. It publishes each at least
// once, over restarts and outages of the bus, and in order unless the disk was full.
type Spool struct {
	bus     *eventlog.Bus
	subject string
	added   chan struct{}

	mutex sync.Mutex
	file  *os.File
	// size is the file's length, and published how much of that is in the log.
	size, published int64
	// end is where the batch ends that is being published. A repeat must be the same batch, or the log
	// would not know it for one.
	end int64
	// refused are the facts that the disk had no room for, which wait in memory.
	refused []events.Event
}

// Open takes over what an earlier process has left in the file, which only one may use at a time.
func Open(path string, bus *eventlog.Bus, subject string) (*Spool, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	spool := &Spool{bus: bus, subject: subject, file: file, added: make(chan struct{}, 1)}
	spool.size, err = file.Seek(0, io.SeekEnd)
	return spool, err
}

// Add does not wait for the log.
func (f *Spool) Add(fact events.Event) {
	line, err := api.Marshal(fact)
	if err == nil {
		f.mutex.Lock()
		var written int
		// The leading newline ends a line that a crash cut short.
		written, err = f.file.Write(append([]byte("\n"), line...))
		if f.size += int64(written); err != nil && len(f.refused) < maxRefused {
			f.refused, err = append(f.refused, fact), nil
		}
		f.mutex.Unlock()
	}
	if err != nil {
		slog.Error("a fact was not spooled", "type", fact.Type, "sandbox", fact.Subject, "error", err)
	}
	select {
	case f.added <- struct{}{}:
	default:
	}
}

// Run publishes until ctx ends.
func (f *Spool) Run(ctx context.Context) error {
	defer func() {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = f.publish(last)
	}()
	for {
		if err := retry.Until(ctx, "publishing facts", func() error { return f.publish(ctx) }); err != nil {
			return err
		}
		select {
		case <-f.added:
		case <-ctx.Done():
			return ctx.Err()
		}
		select {
		case <-time.After(gatherTime):
		case <-ctx.Done():
		}
	}
}

func (f *Spool) publish(ctx context.Context) error {
	for {
		f.mutex.Lock()
		size := f.size
		if f.published == size {
			var err error
			if size > 0 {
				if err = f.file.Truncate(0); err == nil {
					f.size, f.published, f.end = 0, 0, 0
				}
			}
			f.mutex.Unlock()
			return errors.Join(err, f.publishRefused(ctx))
		}
		f.mutex.Unlock()
		if f.end > f.published {
			size = f.end
		}
		facts, length, err := readFacts(io.NewSectionReader(f.file, f.published, size-f.published))
		if err != nil {
			return err
		}
		if len(facts) > 0 {
			f.end = f.published + length
			if _, err := f.bus.Append(ctx, f.subject, facts...); err != nil {
				return err
			}
		}
		f.published += length
	}
}

func (f *Spool) publishRefused(ctx context.Context) error {
	f.mutex.Lock()
	waiting := f.refused
	f.mutex.Unlock()
	for _, fact := range waiting {
		if _, err := f.bus.Append(ctx, f.subject, fact); err != nil {
			return err
		}
		f.mutex.Lock()
		f.refused = f.refused[1:]
		f.mutex.Unlock()
	}
	return nil
}

// readFacts reads as many facts as suit one log entry, and says how many bytes they took.
func readFacts(from io.Reader) (facts []events.Event, length int64, err error) {
	for lines := bufio.NewReader(from); err == nil && length < int64(control.MaxEntrySize/4); {
		var line []byte
		var fact events.Event
		line, err = lines.ReadBytes('\n')
		if length += int64(len(line)); json.Unmarshal(line, &fact) == nil {
			facts = append(facts, fact)
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return facts, length, err
}

// Close leaves what is unpublished in the file.
func (f *Spool) Close() { _ = f.file.Close() }
