package node

import (
	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/store/joblog"
)

// redactor stars out secrets in a job's output. It keeps the length, so that offsets stay the guest's.
type redactor struct {
	streams map[frame.Kind]*mask.Stream
	// withheld counts the bytes that have been read and are not in the log, since they may start a secret.
	withheld int64
	out      []byte
}

func (r *redactor) append(log *joblog.Log, secrets *mask.Set, kind frame.Kind, data []byte) error {
	if secrets == nil {
		return log.Append(kind, data)
	}
	if r.streams == nil {
		r.streams = map[frame.Kind]*mask.Stream{frame.Stdout: secrets.SameLengthStream(), frame.Stderr: secrets.SameLengthStream()}
	}
	stream := r.streams[kind]
	if stream == nil {
		return nil
	}
	if r.out = stream.Append(r.out[:0], data); len(r.out) > 0 {
		if err := log.Append(kind, r.out); err != nil {
			// The guest sends it all again, from the log's end.
			*r = redactor{}
			return err
		}
	}
	r.withheld += int64(len(data) - len(r.out))
	return nil
}

// flush is for the job's end, when what is withheld turns out to be no secret.
func (r *redactor) flush(log *joblog.Log) error {
	for kind, stream := range r.streams {
		if rest := stream.Flush(nil); len(rest) > 0 {
			if err := log.Append(kind, rest); err != nil {
				*r = redactor{}
				return err
			}
		}
	}
	r.withheld = 0
	return nil
}
