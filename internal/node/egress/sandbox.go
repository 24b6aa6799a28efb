package egress

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

var errClosed = api.Errorf(api.CodeNotRunning, "the sandbox's network is closed")

// Hooks are what a Sandbox needs from its owner. Any may be nil, and several may run at once.
type Hooks struct {
	// Report gets what was decided since its last call, which is at most once a second and, while
	// connections keep coming, ever less often, down to once a minute.
	Report func([]api.NetworkDecision)
	// Secret returns the current value of a secret. It is asked at each request to a bound host.
	Secret func(name string) ([]byte, error)
	// TeamSecret returns the newest version of any secret of the team, for a header.
	TeamSecret func(name string) (api.Secret, []byte, error)
	// Link connects to a port of another sandbox, after a rule has allowed that. It must look only
	// within the sandbox's own team.
	Link func(ctx context.Context, link netrule.Link, port uint16) (net.Conn, error)
	// Services are the node's own servers for this sandbox.
	Services []Service
}

// Sandbox is one sandbox's way out. It is a guestclient.Egress.
type Sandbox struct {
	proxy     *Proxy
	hooks     Hooks
	ctx       context.Context
	cancel    context.CancelFunc
	policy    atomic.Pointer[policy]
	decisions decisions
	resolved  resolved

	lock    sync.Mutex
	clients int
	held    map[*heldConn]struct{}
	// past is that of the connections that are closed.
	past traffic
}

// Sandbox starts to serve a sandbox. It only reads the policy.
func (p *Proxy) Sandbox(initial Policy, hooks Hooks) (*Sandbox, error) {
	parsed, err := initial.parse()
	if err != nil {
		return nil, err
	}
	s := &Sandbox{proxy: p, hooks: hooks, decisions: decisions{report: hooks.Report}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.policy.Store(parsed)
	return s, nil
}

// SetPolicy replaces the policy and resets the connections that it does not allow. After an error
// the old one stays.
func (s *Sandbox) SetPolicy(next Policy) error {
	parsed, err := next.parse()
	if err != nil {
		return err
	}
	on, err := s.proxy.node()
	if err != nil {
		return err
	}
	s.policy.Store(parsed)
	s.reset(func(held *heldConn) bool { return held.route != nil && held.route.evaluate(s.policy.Load(), on) != nil })
	return nil
}

// Close ends every connection, and makes the last Report.
func (s *Sandbox) Close() {
	s.cancel()
	s.reset(func(*heldConn) bool { return true })
	s.decisions.close()
}

func (s *Sandbox) reset(unwanted func(*heldConn) bool) {
	var doomed []*heldConn
	s.lock.Lock()
	for held := range s.held {
		if unwanted(held) {
			doomed = append(doomed, held)
		}
	}
	s.lock.Unlock()
	for _, held := range doomed {
		relay.Reset(held)
	}
}

// ReachesHostLoopback reports whether a rule or one of the policy's HostPorts names the node's loopback.
func (s *Sandbox) ReachesHostLoopback() bool {
	current := s.policy.Load()
	return current.allow.NameLoopback() || len(current.hostPorts) > 0
}

// Lookup returns nil if a rule allows the name on some port, and the name exists.
func (s *Sandbox) Lookup(name string) error {
	target, err := parseTarget(name, 0)
	if err != nil || target.Name == "" || s.service(target) != nil {
		// The node's loopback is judged once the port is known, so that a refusal names a narrow rule.
		return err
	}
	if _, err := s.permit(target); err != nil {
		return err
	}
	if _, isLink := target.Link(); isLink || s.proxy.upstream.serves(target) {
		return nil
	}
	_, err = s.resolve(s.ctx, target.Name, false)
	return err
}

// Connect serves a program that connects straight to a host. It calls permitted before it waits for
// the network, and accept once it has reached the host.
func (s *Sandbox) Connect(host string, port uint16, permitted func(), accept func() (net.Conn, error)) error {
	target, err := parseTarget(host, port)
	if err != nil {
		return err
	}
	if port == 0 {
		return errNoPort
	}
	if target.Address.IsLoopback() && host != netrule.HostLoopback && !s.policy.Load().meansHost(target) {
		// The program means its own loopback, where a server that is not up yet is no refusal.
		return api.Errorf(api.CodeUnavailable, "nothing listens on %s", target)
	}
	if err := s.admit(); err != nil {
		return err
	}
	defer s.leave()
	upstream, err := s.reach(s.ctx, target, permitted)
	if err != nil {
		return err
	}
	defer upstream.Close()
	conn, err := accept()
	if err != nil {
		return err
	}
	client, err := s.hold(conn, nil)
	if err != nil {
		return err
	}
	s.tunnel(client, upstream, target, func(string) {})
	return nil
}

var errNoPort = api.Errorf(api.CodeInvalid, "a connection needs a port from 1 to 65535")

func parseTarget(host string, port uint16) (netrule.Target, error) {
	target, err := netrule.ParseTarget(host, port)
	if err != nil {
		return target, api.Errorf(api.CodeInvalid, "%v", err)
	}
	return target, nil
}

func (s *Sandbox) admit() error {
	s.lock.Lock()
	defer s.lock.Unlock()
	if s.clients >= MaxConnections || (s.clients >= assuredConnections && s.proxy.open.Load() >= maxOnNode) {
		s.decisions.add(api.NetworkDecision{Refusal: api.RefusedTooMany})
		return refusef(api.RefusedTooMany, "", "the sandbox has %d connections open, and may have no more", s.clients)
	}
	s.clients++
	s.proxy.open.Add(1)
	return nil
}

func (s *Sandbox) leave() {
	s.lock.Lock()
	defer s.lock.Unlock()
	s.clients--
	s.proxy.open.Add(-1)
}

// heldConn is a connection that its Sandbox can end.
type heldConn struct {
	net.Conn
	owner *Sandbox
	// route is nil for a connection with the sandbox.
	route *route
	// early is what has been read ahead.
	early []byte
}

// hold closes conn on failure. It judges again, since the policy may have changed during the dial.
func (s *Sandbox) hold(conn net.Conn, taken *route) (*heldConn, error) {
	held := &heldConn{Conn: conn, owner: s, route: taken}
	s.lock.Lock()
	defer s.lock.Unlock()
	var err error
	if s.ctx.Err() != nil {
		err = errClosed
	} else if taken != nil {
		if refused := taken.evaluate(s.policy.Load(), taken.on); refused != nil {
			err = refused
		}
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	if s.held == nil {
		s.held = map[*heldConn]struct{}{}
	}
	s.held[held] = struct{}{}
	return held, nil
}

func (c *heldConn) Read(into []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(into)
	}
	count := copy(into, c.early)
	c.early = c.early[count:]
	return count, nil
}

func (c *heldConn) Unwrap() net.Conn  { return c.Conn }
func (c *heldConn) Buffered() bool    { return len(c.early) > 0 }
func (c *heldConn) CloseWrite() error { return relay.CloseWrite(c.Conn) }

func (c *heldConn) SetLinger(seconds int) error {
	if socket, can := c.Conn.(interface{ SetLinger(int) error }); can {
		return socket.SetLinger(seconds)
	}
	return errors.ErrUnsupported
}

func (c *heldConn) Close() error {
	c.owner.lock.Lock()
	if _, open := c.owner.held[c]; open {
		c.owner.past.add(c)
		delete(c.owner.held, c)
	}
	c.owner.lock.Unlock()
	return c.Conn.Close()
}
