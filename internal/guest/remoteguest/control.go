package remoteguest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

func (s *server) serveControl(conn net.Conn) {
	session, err := guestwire.Accept(conn, s.heldKey())
	if err != nil {
		return
	}
	defer session.Close()
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		go s.serveCall(stream)
	}
}

func (s *server) serveCall(stream net.Conn) {
	defer stream.Close()
	var request Request
	if _, header, err := frame.NewReader(stream).Next(); err != nil || json.Unmarshal(header, &request) != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if request.Operation != OpApply {
		go func() {
			// This returns when the caller has gone.
			_, _ = stream.Read(make([]byte, 1))
			_ = stream.SetWriteDeadline(time.Unix(1, 0))
			cancel()
		}()
	}
	replies := frame.NewWriter(stream)
	reply, err := s.do(ctx, request, stream, replies.Stream(frame.Data))
	if reply.Error = api.AsError(err); errors.Is(err, syscall.ENOSPC) {
		reply.Error = api.Errorf(api.CodeExhausted, "%v", err)
	}
	_ = replies.WriteJSON(frame.End, reply)
}

// followHome finds a home that is a link to another, as it is in a Godel sandbox whose user has another name.
func followHome(dir string) string {
	if target, err := filepath.EvalSymlinks(dir); err == nil && filepath.Dir(dir) == "/home" && filepath.Dir(target) == "/home" {
		return target
	}
	return dir
}

func (s *server) do(ctx context.Context, request Request, upload io.Reader, download io.Writer) (reply Reply, err error) {
	for index, part := range request.Parts {
		request.Parts[index].Dir = followHome(part.Dir)
	}
	switch request.Operation {
	case OpStart:
		for _, part := range request.Parts {
			part.OpenUp()
		}
		s.start()
	case OpKill:
		s.kill()
	case OpRekey:
		s.rekey(request.Key)
	case OpStatus:
		reply.Running, reply.OutOfMemory = s.isStarted(), countOutOfMemory()
	case OpPause:
		err = pauseCommands(s.tagKey(), request.Paused)
	case OpApply:
		err = overlaystream.Apply(upload, followHome(request.Path))
	case OpWrite:
		if err = os.MkdirAll(filepath.Dir(request.Path), 0o755); err == nil {
			err = os.WriteFile(request.Path, []byte(request.Content), 0o644)
		}
	case OpLink:
		_ = os.Symlink(request.Content, request.Path)
	case OpMark:
		for _, part := range request.Parts {
			err = errors.Join(err, os.MkdirAll(part.Dir, 0o755), part.List().Save(s.markOf(part)))
		}
		reply.Dir, reply.Env, reply.Usage = s.Dir, os.Environ(), usageOf(request.Parts)
		reply.Root = os.Geteuid() == 0
	case OpChanges:
		defer debug.FreeOSMemory()
		for _, part := range request.Parts {
			if os.Geteuid() == 0 {
				part.OwnershipOf = overlaystream.OwnedAsSeen(0, os.Getegid())
			}
			var since *overlaystream.Listing
			if since, err = overlaystream.LoadListing(s.markOf(part)); err == nil {
				err = part.Write(download, since)
			}
		}
	case OpAwaitUsage:
		err = awaitUsage(ctx, request.Parts, request.Limit)
	case OpReach:
		reply.Reached, err = reach(request.Path, request.Patience)
	default:
		err = api.Errorf(api.CodeUnsupported, "this sandbox's guest is too old for %q: replace the sandbox", request.Operation)
	}
	return reply, err
}

func (s *server) markOf(part overlaystream.Part) string {
	return filepath.Join(s.Dir, "mark-"+Digest([]byte(part.Dir))[:16])
}

func usageOf(parts []overlaystream.Part) (bytes int64) {
	for _, part := range parts {
		bytes += part.Usage()
	}
	return bytes
}

// awaitUsage spends a hundredth of a CPU at most. Files that are over the limit and no longer grow
// do not count, so that a command can remove them.
func awaitUsage(ctx context.Context, parts []overlaystream.Part, limit int64) error {
	for last := int64(-1); ; {
		began := time.Now()
		now := usageOf(parts)
		if last >= 0 && now > max(limit, last) {
			return nil
		}
		last = now
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(100*time.Since(began), time.Second), time.Minute)):
		}
	}
}
