package stack

import (
	"context"
	"errors"
	"net/http"

	"godel.dev/godel/pkg/client"
	"godel.dev/godel/services/rlm"
)

// RLM is the service of recursive agents.
func RLM(ctx context.Context, s *Stack, ready func()) error {
	bus, err := s.connect()
	if err != nil {
		return err
	}
	defer bus.Close()
	return rlm.Run(ctx, rlm.Config{
		Bus: bus, BlobDir: s.BlobDir, Keyring: s.keyring(), Private: s.private(), Gateway: s.gatewayFor, Ready: ready,
	})
}

func (s *Stack) gatewayFor(run string) (*client.Client, error) {
	if s.GatewayURL != "" {
		gateway := client.New(s.GatewayURL, s.secret.runToken(run))
		gateway.HTTP.Transport.(*http.Transport).TLSClientConfig = s.identity.dialing()
		return gateway, nil
	}
	local, running := s.Home.Stack()
	if !running {
		return nil, errors.New("no gateway runs on this home; give --gateway-url")
	}
	gateway := client.New(local.URL, s.secret.runToken(run))
	gateway.Trust(local.Certificate)
	gateway.HTTP.Transport.(*http.Transport).Proxy = nil
	return gateway, nil
}
