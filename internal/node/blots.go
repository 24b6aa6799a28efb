package node

import (
	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/store/joblog"
)

// blots stars out secrets in a job's output. It keeps the length, so that offsets stay the guest's.
// Only the job's pump uses it.
type blots struct {
	streams map[frame.Kind]*mask.Stream
	// held counts the bytes that have been read and are not in the log, since they may start a secret.
	held int64
	out  []byte
}

func (b *blots) append(log *joblog.Log, secrets *mask.Set, kind frame.Kind, data []byte) error {
	if secrets == nil {
		return log.Append(kind, data)
	}
	if b.streams == nil {
		b.streams = map[frame.Kind]*mask.Stream{frame.Stdout: secrets.Blotter(), frame.Stderr: secrets.Blotter()}
	}
	stream := b.streams[kind]
	if stream == nil {
		return nil
	}
	if b.out = stream.Append(b.out[:0], data); len(b.out) > 0 {
		if err := log.Append(kind, b.out); err != nil {
			// The guest sends it all again, from the log's end.
			*b = blots{}
			return err
		}
	}
	b.held += int64(len(data) - len(b.out))
	return nil
}

// flush is for the job's end, when what is held turns out to be no secret.
func (b *blots) flush(log *joblog.Log) error {
	for kind, stream := range b.streams {
		if rest := stream.Flush(nil); len(rest) > 0 {
			if err := log.Append(kind, rest); err != nil {
				*b = blots{}
				return err
			}
		}
	}
	b.held = 0
	return nil
}
