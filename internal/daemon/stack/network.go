package stack

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"

	"godel.dev/godel/internal/node"
	"godel.dev/godel/internal/service/eventlog"
)

// listeningSuffix marks the files in which a home's processes say where they listen now.
const listeningSuffix = ".listening"

func (c *Config) keyring() string { return cmp.Or(c.Keyring, c.Home.Path("keyring")) }

func (s *Stack) network(bus *eventlog.Bus) (network node.Network, err error) {
	network = node.Network{Proxy: s.EgressProxy, NoProxy: s.EgressNoProxy, NodeTLS: s.identity.dialing(), Listeners: func() []netip.AddrPort {
		return s.listeners(bus)
	}}
	if s.EgressCA != "" {
		if network.ExtraCAs, err = os.ReadFile(s.EgressCA); err != nil {
			err = fmt.Errorf("--egress-ca: %w", err)
		}
	}
	return network, err
}

// listeners are those of this home's services, and the bus.
func (s *Stack) listeners(bus *eventlog.Bus) (addresses []netip.AddrPort) {
	texts := []string{bus.JetStream().Conn().ConnectedAddr()}
	files, _ := filepath.Glob(s.Home.Path("run", "*"+listeningSuffix))
	for _, file := range files {
		content, _ := os.ReadFile(file)
		texts = append(texts, string(content))
	}
	for _, text := range texts {
		if address, err := netip.ParseAddrPort(text); err == nil {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// listenForPreviews also returns the URL under whose host each preview has a name.
func (s *Stack) listenForPreviews() (net.Listener, *url.URL, error) {
	listener, address, err := s.listen("preview", "--preview-listen", s.PreviewListen)
	if err != nil {
		return nil, nil, err
	}
	base, err := s.previewBase(address)
	if err != nil {
		_ = listener.Close()
		return nil, nil, err
	}
	return listener, base, nil
}

func (s *Stack) previewBase(address string) (*url.URL, error) {
	listening, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	if listening.Scheme == "https" && s.PreviewURL == "" {
		return nil, fmt.Errorf("--preview-listen: %s is not on loopback, so it needs --preview-url, and a certificate for every name below that", s.PreviewListen)
	}
	// Browsers and curl take every name below localhost for the loopback.
	base, err := url.Parse(cmp.Or(s.PreviewURL, "http://localhost:"+listening.Port()))
	if err != nil {
		return nil, err
	}
	if base.Host == "" || (base.Scheme != "http" && base.Scheme != "https") || len(base.Path) > 1 {
		return nil, fmt.Errorf("--preview-url: %q is not a URL like https://preview.example.com", s.PreviewURL)
	}
	return base, nil
}
