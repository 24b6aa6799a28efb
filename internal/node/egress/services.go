package egress

import (
	"net"

	"godel.dev/godel/internal/wire/netrule"
)

// Service is a server in the node's own process. It serves one sandbox, which needs no rule for it.
type Service struct {
	Host string
	Port uint16
	Dial func() net.Conn
}

// service returns nil unless target is one. It takes the port 0 of a lookup too.
func (s *Sandbox) service(target netrule.Target) *Service {
	for i, service := range s.hooks.Services {
		if target.Name == service.Host && (target.Port == service.Port || target.Port == 0) {
			return &s.hooks.Services[i]
		}
	}
	return nil
}
