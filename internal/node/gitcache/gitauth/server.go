package gitauth

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Server is where a git URL leads.
type Server struct {
	// Scheme is https, http, ssh or git.
	Scheme string
	// Host is in lower case, with no brackets.
	Host string
	Port uint16
	// User is the URL's, or "".
	User string
}

var (
	defaultPorts = map[string]string{"https": "443", "http": "80", "ssh": "22", "git": "9418"}
	// plainHost has nothing that git or ssh would read as a pattern.
	plainHost = regexp.MustCompile(`^[a-z0-9_:][a-z0-9_.:-]*$`)
	// scpStyle is [USER@]HOST:PATH. Brackets hold an IPv6 address, or a host and a port.
	scpStyle = regexp.MustCompile(`^(?:([^/:\[]*)@)?(?:\[(?:([^/\]]*)@)?([^/\]]+)\]|([^/:\[]+)):`)
)

// ParseServer reads a URL, or an address in scp's style. Its error does not quote it.
func ParseServer(address string) (Server, error) {
	var server Server
	var port string
	if !strings.Contains(address, "://") {
		if parts := scpStyle.FindStringSubmatch(address); parts != nil {
			server = Server{Scheme: "ssh", User: parts[1] + parts[2], Host: parts[3] + parts[4]}
			if strings.Count(server.Host, ":") == 1 {
				server.Host, port, _ = strings.Cut(server.Host, ":")
			}
		}
	} else if parsed, err := url.Parse(address); err == nil {
		server, port = Server{Scheme: parsed.Scheme, User: parsed.User.Username(), Host: parsed.Hostname()}, parsed.Port()
	}
	number, err := strconv.ParseUint(cmp.Or(port, defaultPorts[server.Scheme]), 10, 16)
	server.Host, server.Port = strings.ToLower(server.Host), uint16(number)
	if err != nil || number == 0 || !plainHost.MatchString(server.Host) || strings.ContainsFunc(server.User, unicode.IsControl) {
		return Server{}, errors.New("the URL's user, host or port is not valid")
	}
	return server, nil
}

// Encrypted reports whether the network is kept from reading what is sent to the server.
func (s Server) Encrypted() bool { return s.Scheme == "https" || s.Scheme == "ssh" }

// String returns the host, with the port unless that is the scheme's usual one.
func (s Server) String() string {
	if s.port() == defaultPorts[s.Scheme] {
		return s.Host
	}
	return net.JoinHostPort(s.Host, s.port())
}

func (s Server) port() string { return strconv.Itoa(int(s.Port)) }
