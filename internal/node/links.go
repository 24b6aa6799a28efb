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
func (n *node) linked(query eventlog.LinkQuery) (found *sandbox) {
	for _, s := range n.sandboxes.all() {
		if s.Team == query.Team && s.isConfined() && s.guest.takesCalls() && s.answersTo(query) && (found == nil || s.ID < found.ID) {
			found = s
		}
	}
	return found
}

func (s *sandbox) answersTo(query eventlog.LinkQuery) bool {
	for key, value := range s.Request.Label {
		// A host's name has no case.
		if strings.EqualFold(key+"="+value, query.Label) {
			return true
		}
	}
	return query.ID != "" && (query.ID == s.ID || query.ID == s.Request.Name)
}

func (n *node) serveLinks(ctx context.Context) error {
	return n.Bus.ServeLinks(ctx, n.Cell, func(query eventlog.LinkQuery) (eventlog.LinkEnd, bool) {
		if found := n.linked(query); found != nil {
			return eventlog.LinkEnd{Sandbox: found.ID, Address: n.Address}, true
		}
		return eventlog.LinkEnd{}, false
	})
}

func (s *sandbox) dialLink(ctx context.Context, link netrule.Link, port uint16) (net.Conn, error) {
	n, query := s.node, eventlog.LinkQuery{Team: s.Team, ID: link.ID, Label: link.Label}
	if far := n.linked(query); far != nil {
		return far.dialPort(ctx, port)
	}
	end, found := n.Bus.FindLink(ctx, n.Cell, query)
	if !found {
		return nil, api.Errorf(api.CodeNotFound, "the team has no running sandbox %s", cmp.Or(link.ID, "with the label "+link.Label))
	}
	return httpupgrade.DialNode(ctx, n.peers, end.Address, n.Token, end.Sandbox, port)
}

// dialPort keeps the sandbox from being idle for as long as the connection is open.
func (s *sandbox) dialPort(ctx context.Context, port uint16) (net.Conn, error) {
	if !s.isConfined() {
		return nil, api.Errorf(api.CodeUnsupported, "at isolation none a sandbox's ports are the host's own, so connect to them there")
	}
	leave, err := s.gate.enter(ctx)
	if err != nil {
		return nil, err
	}
	leave()
	done := s.idle.beginCall(ctx)
	guest, err := s.guest.await(ctx)
	if err != nil {
		done()
		return nil, err
	}
	conn, err := guest.DialPort(ctx, port)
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
