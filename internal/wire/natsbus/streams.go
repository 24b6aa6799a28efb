package natsbus

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/pkg/api"
)

// FormatVersion marks streams and log entries, under the name FormatKey.
const (
	FormatVersion = "1"
	FormatKey     = "Godel-Format"
)

// Each account has a stream for the messages that its consumers gave up on.
const (
	DeadLetterStream = "GODEL_DEAD_LETTERS"
	DeadLetterPrefix = "godel.dead."
)

// EnsureDeadLetters creates DeadLetterStream if it is missing.
func (c *Conn) EnsureDeadLetters(ctx context.Context) error {
	_, err := c.EnsureStream(ctx, jetstream.StreamConfig{
		Name: DeadLetterStream, Subjects: []string{DeadLetterPrefix + ">"},
		MaxBytes: int64(16 * api.MiB), MaxAge: 30 * 24 * time.Hour,
	})
	return err
}

// EnsureStream creates a stream if it is missing, and refuses one of a later format.
func (c *Conn) EnsureStream(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Storage, config.Replicas = jetstream.FileStorage, c.replicas
	config.Metadata = map[string]string{FormatKey: FormatVersion}
	stream, err := Retry(ctx, c, func(ctx context.Context) (jetstream.Stream, error) {
		stream, err := c.js.Stream(ctx, config.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return c.js.CreateStream(ctx, config)
		}
		return stream, err
	})
	if err != nil && c.replicas > 1 {
		return nil, fmt.Errorf("set up the stream %s, whose %d replicas each need a NATS server with room: %w", config.Name, c.replicas, err)
	} else if err != nil {
		return nil, fmt.Errorf("set up the stream %s: %w", config.Name, err)
	}
	if err := checkFormat(stream.CachedInfo().Config.Metadata[FormatKey]); err != nil {
		return nil, fmt.Errorf("the stream %s: %w", config.Name, err)
	}
	return stream, nil
}

func checkFormat(version string) error {
	if version != "" && version != FormatVersion {
		return fmt.Errorf("it has format %s and this Godel reads format %s; upgrade Godel", version, FormatVersion)
	}
	return nil
}

// Stream opens a stream.
func (c *Conn) Stream(ctx context.Context, name string) (jetstream.Stream, error) {
	return Retry(ctx, c, func(ctx context.Context) (jetstream.Stream, error) { return c.js.Stream(ctx, name) })
}

// LastMessage returns the newest message that matches the subject.
func (c *Conn) LastMessage(ctx context.Context, stream jetstream.Stream, subject string) (*jetstream.RawStreamMsg, error) {
	return Retry(ctx, c, func(ctx context.Context) (*jetstream.RawStreamMsg, error) {
		return stream.GetLastMsgForSubject(ctx, subject)
	})
}
