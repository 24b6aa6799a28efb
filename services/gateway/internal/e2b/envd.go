package e2b

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

func (s *Server) routeEnvd() {
	const process, files = "POST " + e2bwire.ProcessService, "POST " + e2bwire.FilesystemService
	for pattern, serve := range map[string]func(*call) error{
		process + "Start": streamed((*call).start), process + "Connect": streamed((*call).attach),
		process + "StreamInput": streamed((*call).streamInput), process + "List": unary((*call).listProcesses),
		process + "Update": onProcess((*call).resize), process + "SendInput": onProcess((*call).sendInput),
		process + "SendSignal": onProcess((*call).signal), process + "CloseStdin": onProcess((*call).closeStdin),

		files + "Stat": unary((*call).stat), files + "MakeDir": unary((*call).makeFolder), files + "Move": unary((*call).move),
		files + "ListDir": unary((*call).listFolder), files + "Remove": unary((*call).remove), files + "WatchDir": streamed((*call).watch),
		files + "CreateWatcher": unary((*call).createWatcher), files + "GetWatcherEvents": unary((*call).watcherEvents),
		files + "RemoveWatcher": unary((*call).removeWatcher),

		"GET /files": onFiles("read", (*call).readFile), "POST /files": onFiles("write", (*call).writeFiles),
		"GET /health": (*call).health, "/": (*call).notServed,
	} {
		s.envd.Handle(pattern, s.handle(serve))
	}
}

// health resumes nothing.
func (c *call) health() error {
	if _, err := c.addressed(); err != nil {
		return err
	}
	if c.sandbox.state() != e2bwire.Running {
		return gone(c.sandbox.publicID)
	}
	return c.done(nil)
}

// enter finds the sandbox of an access token, running.
func (c *call) enter(token string) error {
	id, err := c.redeem(forEnvd, token)
	if err != nil {
		return err
	}
	if routed := c.r.Header.Get(e2bwire.SandboxHeader); routed != "" && nativeID(routed) != id {
		return api.Errorf(api.CodeUnauthenticated, "the access token is another sandbox's")
	}
	if err := c.admit(); err != nil {
		return err
	}
	err = c.find(id)
	if api.HasCode(err, api.CodeNotRunning) {
		return gone(bareID(id))
	}
	if err != nil {
		return err
	}
	return c.awake()
}

// enterRPC is enter for a Connect call. The error of a user is for the call itself to report.
func (c *call) enterRPC() (userErr, err error) {
	if !strings.Contains(c.r.Header.Get("Content-Type"), "json") {
		return nil, refuse(http.StatusUnsupportedMediaType, "Godel speaks the Connect protocol with JSON only")
	}
	if err := c.enter(c.r.Header.Get(e2bwire.AccessTokenHeader)); err != nil {
		return nil, err
	}
	user, _, _ := c.r.BasicAuth()
	c.account, userErr = c.sandbox.accountOf(user)
	return userErr, nil
}

// unary makes a Connect call of a function from its request to its response.
func unary[Request any](serve func(*call, *Request) (any, error)) func(*call) error {
	return func(c *call) error {
		fault, err := c.enterRPC()
		if err != nil {
			return err
		}
		fail := func(fault error) error { return c.reply(asWire(fault).Code, c.asRPC(fault)) }
		if fault != nil {
			return fail(fault)
		}
		var request Request
		if err := c.readMessage(&request); err != nil {
			return fail(err)
		}
		response, err := serve(c, &request)
		if err != nil {
			return fail(err)
		}
		return c.reply(http.StatusOK, cmp.Or[any](response, struct{}{}))
	}
}

// maxMessage leaves room for a large piece of input. A team's messages over largeMessage take turns.
const maxMessage, largeMessage = 32 << 20, 256 << 10

func (c *call) readMessage(into any) error {
	body := http.MaxBytesReader(c.w, c.r.Body, maxMessage)
	message, err := io.ReadAll(io.LimitReader(body, largeMessage))
	if err == nil && len(message) == largeMessage {
		if err := httpapi.AdmitLarge(c.ctx); err != nil {
			return err
		}
		message, err = io.ReadAll(io.MultiReader(bytes.NewReader(message), body))
	}
	if err == nil {
		err = json.Unmarshal(message, into)
	}
	if err != nil {
		return api.Errorf(api.CodeInvalid, "the request cannot be read: %v", err)
	}
	return nil
}

// stream is the response of a Connect call. Several goroutines may send.
type stream struct {
	mutex sync.Mutex
	call  *call
	// ended is closed when nothing more may be written.
	ended chan struct{}
	// timeout is how long the client gives the call, or 0.
	timeout time.Duration
}

// streamed makes a Connect call of a function that sends any number of messages.
func streamed[Request any](serve func(*call, *Request, *stream) error) func(*call) error {
	return func(c *call) error {
		fault, err := c.enterRPC()
		if err != nil {
			return err
		}
		out := &stream{call: c, ended: make(chan struct{})}
		if milliseconds, err := strconv.ParseUint(c.r.Header.Get("Connect-Timeout-Ms"), 10, 40); err == nil && milliseconds > 0 {
			var cancel func()
			out.timeout = time.Duration(milliseconds) * time.Millisecond
			c.ctx, cancel = context.WithTimeout(c.ctx, out.timeout)
			defer cancel()
		}
		c.w.Header().Set("Content-Type", e2bwire.StreamType)
		var request Request
		if err := e2bwire.ReadMessage(c.r.Body, &request); err != nil {
			fault = api.Errorf(api.CodeInvalid, "the request cannot be read: %v", err)
		}
		if fault == nil {
			fault = serve(c, &request, out)
		}
		out.mutex.Lock()
		defer out.mutex.Unlock()
		close(out.ended)
		// The server would otherwise wait for the end of a client's own stream. If this is the head of the
		// answer, the body may be unread, and then net/http cannot use the connection again.
		c.w.Header().Set("Connection", "close")
		_ = http.NewResponseController(c.w).EnableFullDuplex()
		_ = e2bwire.WriteEnd(c.w, c.asRPC(fault))
		return nil
	}
}

func (s *stream) send(message any) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	select {
	case <-s.ended:
		return nil
	default:
	}
	if err := e2bwire.WriteMessage(s.call.w, message); err != nil {
		return err
	}
	return http.NewResponseController(s.call.w).Flush()
}

// keepAlive sends message as often as the client has asked, so that no proxy takes the stream for dead.
func (s *stream) keepAlive(message any) {
	seconds, _ := strconv.ParseUint(s.call.r.Header.Get("Keepalive-Ping-Interval"), 10, 16)
	go func() {
		ticker := time.NewTicker(time.Duration(cmp.Or(seconds, 90)) * time.Second)
		defer ticker.Stop()
		for {
			select {
			case <-s.ended:
				return
			case <-ticker.C:
				_ = s.send(message)
			}
		}
	}()
}
