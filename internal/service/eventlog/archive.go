package eventlog

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"godel.dev/godel/internal/wire/natsbus"
	"godel.dev/godel/pkg/api"
)

// What was trimmed from the log is read through the audit service, on core NATS, so that no other
// service needs the archive's folder or its keys.
const (
	archiveSubject = "godel.query.archive"
	archiveQueue   = "audit"
	// A page ends at this size, or when it has taken this long to gather.
	pageSize = 512 << 10
	pageTime = time.Second
	// archiveTimeout lets an audit service start beside its readers, or restart under them.
	archiveTimeout = 10 * time.Second
)

// Archive is what the audit service has. segment is a Trim's, and the last to be read.
type Archive interface {
	// Read calls handle with each record after the sequence, until that returns false.
	Read(segment, after uint64, handle func(api.LogRecord) bool) error
	// SequenceBefore is Bus.SequenceBefore.
	SequenceBefore(segment uint64, since time.Time) (uint64, error)
	// Seal adds all that the log has, and returns the head.
	Seal(ctx context.Context) (api.Seal, error)
}

// archiveQuestion asks to seal, for the sequence before Since, or else for a page.
type archiveQuestion struct {
	Seal     bool      `json:"seal,omitempty"`
	Segment  uint64    `json:"segment,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	After    uint64    `json:"after,omitempty"`
	Subjects []string  `json:"subjects,omitempty"`
}

type archiveAnswer struct {
	Head    api.Seal        `json:"head,omitzero"`
	Records []api.LogRecord `json:"records,omitempty"`
	// Through is the last sequence that the answer covers.
	Through uint64 `json:"through,omitempty"`
	Error   string `json:"error,omitempty"`
}

func (b *Bus) askArchive(ctx context.Context, question archiveQuestion) (answer archiveAnswer, err error) {
	body, err := api.Marshal(question)
	if err != nil {
		return answer, err
	}
	for began, timeout := time.Now(), hungReplica; ; {
		asking, cancel := context.WithTimeout(ctx, timeout)
		reply, err := b.conn.NATS().RequestWithContext(asking, archiveSubject, body)
		switch cancel(); {
		case ctx.Err() != nil:
			return answer, ctx.Err()
		case err == nil:
			if err := json.Unmarshal(reply.Data, &answer); err != nil || answer.Error == "" {
				return answer, err
			}
			return answer, api.Errorf(api.CodeInternal, "the audit service: %s", answer.Error)
		case time.Since(began) > archiveTimeout:
			return answer, api.Errorf(api.CodeUnavailable, "the audit service, which has the log's archive, does not answer (%v); is `godeld audit` running?", err)
		case errors.Is(err, context.DeadlineExceeded):
			timeout = queryTimeout
		}
		select {
		case <-ctx.Done():
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// SealLog has the audit service archive all that the log has now, and returns the head.
func (b *Bus) SealLog(ctx context.Context) (api.Seal, error) {
	answer, err := b.askArchive(ctx, archiveQuestion{Seal: true})
	return answer.Head, err
}

// readTrimmed hands on what the follower has yet to read of the log's trimmed part. If there was any,
// its consumer is out of date, and the result is errBroken.
func (f *follower) readTrimmed(ctx context.Context) error {
	if f.stream != LogStream {
		return nil
	}
	trim, err := f.bus.Trimmed(ctx)
	if err != nil {
		// The bus has just gone away. The next consumer tells whether it stays so.
		if !f.bus.conn.NATS().IsConnected() || natsbus.IsTransient(err) {
			return errBroken
		}
		return err
	}
	last := trim.last(f.subjects...)
	if last <= f.after {
		return nil
	}
	for f.after < last {
		page, err := f.bus.askArchive(ctx, archiveQuestion{Segment: trim.Segment, After: f.after, Subjects: f.subjects})
		if err != nil {
			return err
		}
		if page.Through <= f.after {
			return fmt.Errorf("the archive lacks the log's entries %d to %d", f.after+1, trim.Through)
		}
		for _, record := range page.Records {
			if err := f.handle(messageOf(record)); err != nil {
				return err
			}
		}
		f.after = page.Through
	}
	return errBroken
}

// ServeArchive answers for the archive until ctx ends. Each question goes to one of the processes that
// serve. It calls ready once they reach this one.
func (b *Bus) ServeArchive(ctx context.Context, archive Archive, ready func()) error {
	return b.serveQueries(ctx, archiveSubject, archiveQueue, ready, func(question *nats.Msg) error { return respondFrom(ctx, archive, question) })
}

func respondFrom(ctx context.Context, archive Archive, message *nats.Msg) error {
	var question archiveQuestion
	var answer archiveAnswer
	err := json.Unmarshal(message.Data, &question)
	switch {
	case err != nil:
	case question.Seal:
		answer.Head, err = archive.Seal(ctx)
	case len(question.Subjects) == 0:
		answer.Through, err = archive.SequenceBefore(question.Segment, question.Since)
	default:
		answer, err = readPage(archive, question)
	}
	if ctx.Err() != nil {
		// The asker tries another replica.
		return nil //nolint:nilerr // Stopping is no fault.
	}
	if err != nil {
		answer = archiveAnswer{Error: err.Error()}
	}
	body, err := api.Marshal(answer)
	if err != nil {
		return err
	}
	return message.Respond(body)
}

func readPage(archive Archive, question archiveQuestion) (page archiveAnswer, err error) {
	size, began := 0, time.Now()
	err = archive.Read(question.Segment, question.After, func(record api.LogRecord) bool {
		if matchesAny(question.Subjects, record.Subject) {
			const envelope = 128
			if size += envelope + len(record.Subject) + len(record.Events) + 2*len(record.Raw); size > pageSize && len(page.Records) > 0 {
				return false
			}
			page.Records = append(page.Records, record)
		}
		page.Through = record.Sequence
		return time.Since(began) < pageTime
	})
	return page, err
}
