// Package joblog stores a job's output in a file that can be read while it grows.
//
// The file is a sequence of frames: a header with the format's version, then stdout and stderr in
// the order in which they came. A Log has one writer, which no reader holds up.
package joblog

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"unicode/utf8"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

const version = 1

type header struct {
	Version int `json:"version"`
}

// Log is a job's output so far.
type Log struct {
	file *os.File

	mutex sync.Mutex
	// size is where the last whole frame ends.
	size           int64
	stdout, stderr stream
	sealed         bool
	grown          chan struct{}
}

type stream struct {
	total int64
	tail  []byte
}

// Open creates a log, or carries on with one after its last whole frame.
func Open(path string) (*Log, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	log := &Log{file: file, grown: make(chan struct{})}
	for frames := frame.NewReader(bufio.NewReader(file)); ; {
		kind, payload, err := frames.Next()
		if err != nil || kind == 0 {
			break
		}
		log.count(kind, payload)
	}
	// The rest of a torn frame could pass for frames once shorter ones are written over its start.
	if info, statErr := file.Stat(); statErr != nil || info.Size() > log.size {
		err = file.Truncate(log.size)
	}
	if err == nil && log.size == 0 {
		encoded, _ := json.Marshal(header{version})
		err = log.Append(frame.Header, encoded)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return log, nil
}

// Append adds a frame. After an error the log is as it was.
func (l *Log) Append(kind frame.Kind, payload []byte) error {
	if err := frame.NewWriter(io.NewOffsetWriter(l.file, l.size)).Write(kind, payload); err != nil {
		return errors.Join(err, l.file.Truncate(l.size))
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.count(kind, payload)
	l.wake()
	return nil
}

func (l *Log) count(kind frame.Kind, payload []byte) {
	l.size += int64(frame.HeaderSize + len(payload))
	switch kind {
	case frame.Stdout:
		l.stdout.add(payload)
	case frame.Stderr:
		l.stderr.add(payload)
	}
}

func (s *stream) add(data []byte) {
	const kept = int(api.TailSize)
	s.total += int64(len(data))
	s.tail = append(s.tail, data[max(0, len(data)-kept):]...)
	s.tail = s.tail[:copy(s.tail, s.tail[max(0, len(s.tail)-kept):])]
}

func (s *stream) text() string {
	tail := s.tail
	// A cut may have fallen inside a character.
	for cut := 1; s.total > int64(len(s.tail)) && cut < utf8.UTFMax && !utf8.RuneStart(tail[0]); cut++ {
		tail = tail[1:]
	}
	return strings.ToValidUTF8(string(tail), "\uFFFD")
}

func (l *Log) wake() {
	close(l.grown)
	l.grown = make(chan struct{})
}

// Offset is how many bytes of output the log holds.
func (l *Log) Offset() int64 {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.stdout.total + l.stderr.total
}

// Seal tells readers that nothing more will come.
func (l *Log) Seal() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.sealed = true
	l.wake()
}

// Result is the job's result, given how it ended.
func (l *Log) Result(sandboxID string, exit api.Exit) *api.JobResult {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return &api.JobResult{
		ExitCode: exit.Code, Signal: exit.Signal, Stdout: l.stdout.text(), Stderr: l.stderr.text(),
		Output: api.Output{Path: api.LogsPath(sandboxID), StdoutBytes: l.stdout.total, StderrBytes: l.stderr.total},
	}
}

// Close releases the writer's file. Readers have their own.
func (l *Log) Close() error { return l.file.Close() }

// Reader returns the file's bytes. If follow is set it waits for more until the log is sealed.
func (l *Log) Reader(ctx context.Context, follow bool) (io.ReadCloser, error) {
	file, err := os.Open(l.file.Name())
	if err != nil {
		return nil, err
	}
	return &follower{Closer: file, ctx: ctx, log: l, file: file, follow: follow}, nil
}

type follower struct {
	io.Closer
	ctx      context.Context
	log      *Log
	file     *os.File
	follow   bool
	position int64
}

func (f *follower) Read(into []byte) (int, error) {
	for {
		f.log.mutex.Lock()
		available, sealed, grown := f.log.size-f.position, f.log.sealed, f.log.grown
		f.log.mutex.Unlock()
		if available > 0 {
			read, err := f.file.Read(into[:min(int64(len(into)), available)])
			f.position += int64(read)
			return read, err
		}
		if sealed || !f.follow {
			return 0, io.EOF
		}
		select {
		case <-grown:
		case <-f.ctx.Done():
			return 0, f.ctx.Err()
		}
	}
}

// Scan reads a log's file and calls emit with the output from offset on.
func Scan(file io.Reader, offset int64, emit func(frame.Kind, []byte) error) error {
	for frames := frame.NewReader(bufio.NewReader(file)); ; {
		kind, payload, err := frames.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("reading a job's output: %w", err)
		case kind == frame.Header:
			var stored header
			if json.Unmarshal(payload, &stored) != nil || stored.Version != version {
				return fmt.Errorf("the job's output has format %d and this Godel reads format %d", stored.Version, version)
			}
		case offset >= int64(len(payload)):
			offset -= int64(len(payload))
		default:
			if err := emit(kind, payload[offset:]); err != nil {
				return err
			}
			offset = 0
		}
	}
}
