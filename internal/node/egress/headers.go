package egress

import (
	"bytes"
	"errors"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"godel.dev/godel/internal/base/mask"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

type headerRule struct {
	api.Header
	hosts netrule.Rules
}

func (p *policy) headersFor(target netrule.Target) (headers []api.Header) {
	for _, rule := range p.headers {
		if _, matches := rule.hosts.Match(target); matches {
			headers = append(headers, rule.Header)
		}
	}
	return headers
}

// setHeaders returns the secrets that it has put in.
func (f *forwarder) setHeaders(header http.Header, scheme string, target netrule.Target) (sent []mask.Secret, err error) {
	for _, wanted := range f.sandbox.policy.Load().headersFor(target) {
		var pairs []string
		for _, name := range wanted.Secrets() {
			value, err := f.sandbox.secretFor(name, scheme, target)
			if err != nil {
				return nil, api.Errorf(api.CodeUnavailable, "the secret %s cannot be used for the header %s: %v", name, wanted.Name, err)
			}
			sent, pairs = append(sent, mask.Secret{Value: value, Replacement: Placeholder(name)}), append(pairs, api.SecretReference(name), string(value))
			f.sandbox.decisions.add(api.NetworkDecision{Allowed: true, Host: target.Host(), Port: target.Port, Secret: name})
		}
		header.Set(wanted.Name, strings.NewReplacer(pairs...).Replace(wanted.Value))
	}
	return sent, nil
}

// secretFor holds a secret to its hosts, if it has any. One that has none could as well be given to
// the sandbox itself.
func (s *Sandbox) secretFor(name, scheme string, target netrule.Target) ([]byte, error) {
	if s.hooks.TeamSecret == nil {
		return nil, errors.New("this node has no secrets")
	}
	secret, value, err := s.hooks.TeamSecret(name)
	if err != nil {
		return nil, err
	}
	hosts, _ := netrule.ParseBinding("secret", secret.Hosts)
	if _, matches := hosts.Match(target); len(secret.Hosts) > 0 && (!matches || (scheme != "https" && !secret.PlainHTTP)) {
		return nil, errors.New("it is bound to other hosts, or to HTTPS")
	}
	if value = bytes.TrimSpace(value); !httpguts.ValidHeaderFieldValue(string(value)) {
		return nil, errors.New("its value cannot go in a header")
	}
	return value, nil
}
