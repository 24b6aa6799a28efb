package guest

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const (
	// maxQueries bounds the lookups under way. More wait in the socket, or are asked again.
	maxQueries = 64
	// maxNames is how many names keep their made-up address.
	maxNames = 8192
	// addressTTL is in seconds. A made-up address lasts far longer, but the rules may change.
	addressTTL = 5
)

// fakeIPRange is set aside for benchmarks, so no real host is in it.
var fakeIPRange = netip.MustParsePrefix("198.18.0.0/15")

// names gives each name an address that means it. Only the driver knows the real ones.
type names struct {
	lock      sync.Mutex
	issued    uint32
	addresses map[string]netip.Addr
	byAddress map[netip.Addr]string
	// confirmed has the names that the driver has allowed since a time, at most addressTTL ago.
	confirmed map[string]bool
	since     time.Time
}

// nthAddress comes round again long after its last name is forgotten.
func nthAddress(index uint32) netip.Addr {
	bytes := fakeIPRange.Addr().As4()
	binary.BigEndian.PutUint32(bytes[:], binary.BigEndian.Uint32(bytes[:])+1+index%(1<<16))
	return netip.AddrFrom4(bytes)
}

func (n *names) address(name string) netip.Addr {
	n.lock.Lock()
	defer n.lock.Unlock()
	if known, found := n.addresses[name]; found {
		return known
	}
	if n.addresses == nil {
		n.addresses, n.byAddress = map[string]netip.Addr{}, map[netip.Addr]string{}
	}
	oldest, address := nthAddress(n.issued-maxNames), nthAddress(n.issued)
	delete(n.addresses, n.byAddress[oldest])
	delete(n.byAddress, oldest)
	n.addresses[name], n.byAddress[address] = address, name
	n.issued++
	return address
}

// isConfirmed spares most lookups a trip to the driver, which judges each connection anyway.
func (n *names) isConfirmed(name string) bool {
	n.lock.Lock()
	defer n.lock.Unlock()
	return n.confirmed[name] && time.Since(n.since) < addressTTL*time.Second
}

func (n *names) confirm(name string) {
	n.lock.Lock()
	defer n.lock.Unlock()
	if n.confirmed == nil || time.Since(n.since) >= addressTTL*time.Second || len(n.confirmed) == maxNames {
		n.confirmed, n.since = map[string]bool{}, time.Now()
	}
	n.confirmed[name] = true
}

// host is the name that address stands for, or else the address.
func (n *names) host(address netip.Addr) string {
	n.lock.Lock()
	defer n.lock.Unlock()
	if name, found := n.byAddress[address]; found {
		return name
	}
	return address.String()
}

func (n *Network) serveDNS(socket *net.UDPConn) {
	slots := make(chan struct{}, maxQueries)
	for {
		query := make([]byte, 512)
		length, from, err := socket.ReadFromUDPAddrPort(query)
		if err != nil {
			continue
		}
		slots <- struct{}{}
		go func() {
			if reply, err := n.answerDNS(query[:length], from.Port()); err == nil {
				_, _ = socket.WriteToUDPAddrPort(reply, from)
			}
			<-slots
		}()
	}
}

// answerDNS knows only IPv4 addresses. To any other question, a name has no such record.
func (n *Network) answerDNS(query []byte, clientPort uint16) ([]byte, error) {
	var parser dnsmessage.Parser
	header, err := parser.Start(query)
	if err != nil {
		return nil, err
	}
	question, err := parser.Question()
	if err != nil {
		return nil, err
	}
	reply := dnsmessage.Header{ID: header.ID, Response: true, Authoritative: true, RecursionDesired: header.RecursionDesired, RecursionAvailable: true}
	name, wantsAddress := strings.ToLower(strings.TrimSuffix(question.Name.String(), ".")), question.Type == dnsmessage.TypeA
	if wantsAddress {
		reply.RCode = n.lookup(name, clientPort)
	}
	// These cannot fail for a question that parsed.
	builder := dnsmessage.NewBuilder(nil, reply)
	_, _, _ = builder.StartQuestions(), builder.Question(question), builder.StartAnswers()
	if wantsAddress && reply.RCode == dnsmessage.RCodeSuccess {
		record := dnsmessage.ResourceHeader{Name: question.Name, Class: dnsmessage.ClassINET, TTL: addressTTL}
		if err := builder.AResource(record, dnsmessage.AResource{A: n.addressOf(name).As4()}); err != nil {
			return nil, err
		}
	}
	return builder.Finish()
}

func (n *Network) addressOf(name string) netip.Addr {
	if isLocalhost(name) {
		return loopback4
	}
	return n.names.address(name)
}

func isLocalhost(name string) bool {
	return name == "localhost" || strings.HasSuffix(name, ".localhost")
}

func (n *Network) lookup(name string, clientPort uint16) dnsmessage.RCode {
	if isLocalhost(name) || n.names.isConfirmed(name) {
		return dnsmessage.RCodeSuccess
	}
	asked, err := n.await(guestwire.Outbound{Kind: guestwire.OutboundLookup, Host: name})
	if err == nil {
		_ = asked.stream.Close()
		n.names.confirm(name)
		return dnsmessage.RCodeSuccess
	}
	switch api.AsError(err).Code {
	case api.CodeForbidden:
		n.notifier.notify(userOfPort(clientPort, true), err.Error())
	case api.CodeNotFound, api.CodeInvalid, api.CodeUnsupported:
	default:
		return dnsmessage.RCodeServerFailure
	}
	return dnsmessage.RCodeNameError
}
