package guest

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const (
	// driverTimeout is how long a program waits for a driver that is restarting.
	driverTimeout = 15 * time.Second
	// maxProxyClients bounds the connections that the guest holds. More wait in the kernel's backlog.
	maxProxyClients = 1024
)

var (
	proxyAddress = netip.MustParseAddrPort(guestwire.ProxyAddress)
	dnsAddress   = netip.AddrPortFrom(loopback4, 53)

	errNoNetwork = api.Errorf(api.CodeUnsupported, "this sandbox has no network")
	errNoDriver  = api.Errorf(api.CodeTimeout, "the network is down, because the sandbox's driver does not answer")
)

// Network carries the connections of the sandbox's programs to the driver, which decides about
// them. Programs come to it as clients of an HTTP proxy, or by way of Intercepts and Connect.
type Network struct {
	memory             *memory
	address            string
	unanswered         chan struct{}
	names              names
	interceptListeners interceptListeners
	notifier           notifier
	systemOpen         atomic.Bool
	// hasNewTrust says that the driver has sent certificates for the next claim.
	hasNewTrust atomic.Bool

	lock sync.Mutex
	// driver is nil until one has offered egress. changed is closed when another does.
	driver  *guestwire.Session
	egress  guestwire.Egress
	changed chan struct{}
}

// NewNetwork returns a Network for Config.
func NewNetwork() *Network {
	return &Network{
		unanswered: make(chan struct{}, guestwire.MaxUnanswered),
		changed:    make(chan struct{}),
		notifier:   notifier{turn: make(chan struct{}, 1)},
	}
}

// start goes without a listener that it cannot have: commands run all the same.
func (n *Network) start(memory *memory, config Config) {
	if n.memory, n.notifier.asRoot = memory, config.AsRoot; config.Users {
		n.serveSudo()
	}
	listener, err := listenTCP(proxyAddress)
	if errors.Is(err, syscall.EADDRINUSE) {
		// This guest is another's command.
		listener, err = listenTCP(netip.AddrPortFrom(proxyAddress.Addr().Next(), proxyAddress.Port()))
	}
	if err == nil {
		n.address = listener.Addr().String()
		go n.serveProxyClients(listener)
	}
	if socket, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(dnsAddress)); err == nil {
		go n.serveDNS(socket)
	}
}

// completeClaim completes a claim's variables with what only the guest knows: where the proxy really
// listens, and how Java finds the node's authorities.
func (n *Network) completeClaim(env map[string][]byte) {
	if n == nil || env == nil {
		return
	}
	if n.hasNewTrust.Swap(false) {
		installTrust(env, n.notifier.asRoot)
	}
	if n.address == "" || n.address == guestwire.ProxyAddress {
		return
	}
	for name, value := range env {
		if string(value) == "http://"+guestwire.ProxyAddress {
			env[name] = []byte("http://" + n.address)
		}
	}
}

func listenTCP(address netip.AddrPort) (*net.TCPListener, error) {
	config := net.ListenConfig{KeepAlive: -1}
	config.SetMultipathTCP(false)
	listener, err := config.Listen(context.Background(), "tcp", address.String())
	if err != nil {
		return nil, err
	}
	return listener.(*net.TCPListener), nil
}

func (g *guest) adoptEgress(c *call) error {
	if c.Egress == nil {
		return nil
	}
	n := g.network
	if n == nil {
		return api.Errorf(api.CodeUnsupported, "a sandbox with isolation none is on the host's network, where no rule holds")
	}
	n.lock.Lock()
	defer n.lock.Unlock()
	close(n.changed)
	n.driver, n.egress, n.changed = c.session, *c.Egress, make(chan struct{})
	return nil
}

func (n *Network) current() (*guestwire.Session, guestwire.Egress, <-chan struct{}) {
	n.lock.Lock()
	defer n.lock.Unlock()
	return n.driver, n.egress, n.changed
}

// outbound is a request that the driver has begun on.
type outbound struct {
	session *guestwire.Session
	stream  net.Conn
}

// ask returns once the driver has said that it is trying. If its connection is lost before that,
// the next one is asked.
func (n *Network) ask(request guestwire.Outbound) (outbound, error) {
	n.memory.used()
	deadline := time.Now().Add(driverTimeout)
	expiry := time.NewTimer(driverTimeout)
	defer expiry.Stop()
	select {
	case n.unanswered <- struct{}{}:
		defer func() { <-n.unanswered }()
	case <-expiry.C:
		return outbound{}, errNoDriver
	}
	for {
		session, _, changed := n.current()
		if session == nil {
			return outbound{}, errNoNetwork
		}
		if stream, err := session.OpenStream(); err == nil {
			asked := outbound{session, stream}
			_ = stream.SetDeadline(deadline)
			// The read fails if the write did.
			_ = frame.NewWriter(stream).WriteJSON(frame.Header, request)
			if err := asked.answer(); !errors.Is(err, errNoDriver) {
				_ = stream.SetDeadline(time.Time{})
				return asked, err
			}
		}
		select {
		case <-changed:
		case <-expiry.C:
			return outbound{}, errNoDriver
		}
	}
}

// answer reads the driver's next frame, and closes the stream if that is a failure.
func (o outbound) answer() error {
	kind, payload, err := frame.NewReader(o.stream).Next()
	if err == nil && kind != frame.Error {
		return nil
	}
	_ = o.stream.Close()
	var refusal api.Error
	if err != nil || json.Unmarshal(payload, &refusal) != nil {
		return errNoDriver
	}
	return &refusal
}

// await is ask, and then the wait for the outcome.
func (n *Network) await(request guestwire.Outbound) (outbound, error) {
	asked, err := n.ask(request)
	if err != nil {
		return asked, err
	}
	return asked, asked.answer()
}

func (n *Network) handOver(asked outbound, client *net.TCPConn) {
	asked.session.Hand(asked.stream, client)
	n.memory.used()
}

func (n *Network) serveProxyClients(listener *net.TCPListener) {
	slots := make(chan struct{}, maxProxyClients)
	for {
		client, err := listener.AcceptTCP()
		if err != nil {
			pauseAfterFailedAccept()
			continue
		}
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			port := portOf(client.RemoteAddr())
			asked, err := n.await(guestwire.Outbound{Kind: guestwire.OutboundProxy, Port: port})
			if err != nil {
				n.notifier.notify(userOfPort(port, false), err.Error())
				relay.Reset(client)
				return
			}
			n.handOver(asked, client)
		}()
	}
}

func portOf(address net.Addr) uint16 { return address.(*net.TCPAddr).AddrPort().Port() }

func (g *guest) notify(c *call) error {
	if g.network != nil {
		g.network.notifier.notify(userOfPort(c.Port, false), c.Message)
	}
	return nil
}
