// Package egress is the proxy through which sandboxes reach the network. It runs in the driver's
// process, outside every sandbox, and refuses all that no rule allows.
//
// It resolves names itself and dials the very address that it judged. For the hosts that a secret
// is bound to, and no others, it ends TLS and puts the secret in place of its placeholder.
//
// Ordering: once SetPolicy returns, no connection exists or is made that the new policy refuses.
// Back-pressure: bytes move at the pace of their reader, through one buffer each way, and a sandbox
// with too many connections is refused more. A Sandbox that is not in use has no goroutine or timer.
package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// Limits on connections.
const (
	// MaxConnections is how many a sandbox may have open.
	MaxConnections = 512
	// Once a node has maxOnNode open, a sandbox may have only assuredConnections.
	maxOnNode          = 16 << 10
	assuredConnections = 16

	dialTimeout = 30 * time.Second
	// ownAddressesLife is how long a new address of the node may go unnoticed.
	ownAddressesLife = time.Second
)

// Config is a node's settings. Only Dir is required.
type Config struct {
	// Dir keeps the node's certificate authority, which is made when it is first needed.
	Dir string
	// Listeners returns the addresses of Godel's own servers, which no rule opens. An unspecified
	// address stands for all of this node's. It is called for every connection.
	Listeners func() []netip.AddrPort
	// CompanyProxy is the URL of a proxy to go through, with its credentials. NoProxy lists the hosts
	// that are reached directly, as the variable NO_PROXY does.
	CompanyProxy, NoProxy string
	// ExtraCAs are PEM certificates to trust beside the system's.
	ExtraCAs []byte

	// Resolve, Dial and OwnAddresses stand in for the node's network if they are set.
	Resolve      func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial         func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	OwnAddresses func() ([]netip.Addr, error)
}

// Proxy is what a node's sandboxes share.
type Proxy struct {
	config      Config
	upstream    *upstreamProxy
	authority   lazyAuthority
	upstreamTLS func() *tls.Config
	systemRoots func() []byte
	open        atomic.Int64

	ownLock sync.Mutex
	own     []netip.Addr
	ownRead time.Time
}

// New checks config. It touches neither the disk nor the network.
func New(config Config) (*Proxy, error) {
	if config.Dir == "" {
		return nil, errors.New("the proxy needs a folder for its certificate authority")
	}
	if len(config.ExtraCAs) > 0 && !x509.NewCertPool().AppendCertsFromPEM(config.ExtraCAs) {
		return nil, errors.New("the extra certificate authorities have no certificate in PEM form")
	}
	company, err := parseUpstreamProxy(config.CompanyProxy, config.NoProxy)
	if err != nil {
		return nil, err
	}
	if config.Listeners == nil {
		config.Listeners = func() []netip.AddrPort { return nil }
	}
	if config.Resolve == nil {
		config.Resolve = resolve
	}
	if config.Dial == nil {
		config.Dial = dial
	}
	if config.OwnAddresses == nil {
		config.OwnAddresses = interfaceAddresses
	}
	return &Proxy{
		config: config, upstream: company, authority: lazyAuthority{dir: config.Dir}, systemRoots: sync.OnceValue(readSystemRoots),
		upstreamTLS: sync.OnceValue(func() *tls.Config {
			roots, err := x509.SystemCertPool()
			if err != nil {
				roots = x509.NewCertPool()
			}
			roots.AppendCertsFromPEM(config.ExtraCAs)
			return &tls.Config{RootCAs: roots}
		}),
	}, nil
}

// resolve adds no search domain to a name that has a dot, so that the name judged is the name reached.
func resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if strings.Contains(name, ".") {
		name += "."
	}
	return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
}

func dial(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, "tcp", address.String())
}

func interfaceAddresses() ([]netip.Addr, error) {
	found, err := net.InterfaceAddrs()
	var addresses []netip.Addr
	for _, address := range found {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			addresses = append(addresses, prefix.Addr())
		}
	}
	return addresses, err
}

// node describes this node as it is now.
func (p *Proxy) node() (node, error) {
	listeners := p.config.Listeners()
	p.ownLock.Lock()
	defer p.ownLock.Unlock()
	if time.Since(p.ownRead) > ownAddressesLife {
		own, err := p.config.OwnAddresses()
		if err != nil {
			return node{}, fmt.Errorf("the node cannot list its own addresses: %w", err)
		}
		p.own, p.ownRead = own, time.Now()
	}
	return node{own: p.own, listeners: listeners}, nil
}
