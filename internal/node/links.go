package node

import (
	"cmp"
	"context"
	"net"
	"strings"
	"sync"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/wire/httpupgrade"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

// linked returns the confined sandbox here that a link leads to, or nil. Of several it is always the same.
func (h *host) linked(query eventlog.LinkQuery) (found *sandbox) {
	for _, held := range h.all() {
		if held.order.Team == query.Team && held.isConfined() && held.isOpen() && held.answersTo(query) && (found == nil || held.order.ID < found.order.ID) {
			found = held
		}
	}
	return found
}

func (s *sandbox) answersTo(query eventlog.LinkQuery) bool {
	for key, value := range s.order.Request.Label {
		// A host's name has no case.
		if strings.EqualFold(key+"="+value, query.Label) {
			return true
		}
	}
	return s.order.ID == query.ID
}

func (s *sandbox) isOpen() bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.closed == nil
}

func (h *host) serveLinks(ctx context.Context) error {
	return h.Bus.ServeLinks(ctx, h.Cell, func(query eventlog.LinkQuery) (eventlog.LinkEnd, bool) {
		if found := h.linked(query); found != nil {
			return eventlog.LinkEnd{Sandbox: found.order.ID, Address: h.Address}, true
		}
		return eventlog.LinkEnd{}, false
	})
}

func (s *sandbox) dialLink(ctx context.Context, link netrule.Link, port uint16) (net.Conn, error) {
	h, query := s.host, eventlog.LinkQuery{Team: s.order.Team, ID: link.ID, Label: link.Label}
	if far := h.linked(query); far != nil {
		return far.dialPort(ctx, port)
	}
	end, found := h.Bus.FindLink(ctx, h.Cell, query)
	if !found {
		return nil, api.Errorf(api.CodeNotFound, "the team has no running sandbox %s", cmp.Or(link.ID, "with the label "+link.Label))
	}
	return httpupgrade.DialNode(ctx, h.peers, end.Address, h.Token, end.Sandbox, port)
}

// dialPort keeps the sandbox from being idle for as long as the connection is open.
func (s *sandbox) dialPort(ctx context.Context, port uint16) (net.Conn, error) {
	if !s.isConfined() {
		return nil, api.Errorf(api.CodeUnsupported, "at isolation none a sandbox's ports are the host's own, so connect to them there")
	}
	leave, err := s.enter(ctx)
	if err != nil {
		return nil, err
	}
	leave()
	done := s.use(ctx)
	guest, err := s.connection(ctx)
	var conn net.Conn
	if err == nil {
		conn, err = guest.DialPort(ctx, port)
	}
	if err != nil {
		done()
		return nil, err
	}
	return usedPort{conn, sync.OnceFunc(done)}, nil
}

type usedPort struct {
	net.Conn
	done func()
}

func (p usedPort) CloseWrite() error { return relay.CloseWrite(p.Conn) }

func (p usedPort) Close() error {
	p.done()
	return p.Conn.Close()
}

func (r request) port() error { return httpupgrade.Serve(r.response, r.Request, r.sandbox.dialPort) }
