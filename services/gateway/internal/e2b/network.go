package e2b

import (
	"cmp"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

// How each side begins the name of a secret in a header. Both end it with a brace.
var (
	e2bSecretPrefix   = "${e2b.secrets."
	godelSecretPrefix = strings.TrimSuffix(api.SecretReference(""), "}")
)

// rulesOf returns lists that are never nil, so that they replace a snapshot's or the sandbox's.
func (c *call) rulesOf(egress e2bwire.Egress, internet *bool) (rules []string, headers []api.Header, err error) {
	switch {
	case len(egress.DNSServers) > 0:
		return nil, nil, unsupported("dnsServers", "names are resolved by the sandbox's node")
	case egress.Proxy != nil:
		return nil, nil, unsupported("egressProxy", "an administrator can give godeld --egress-proxy")
	}
	rules, headers = []string{}, []api.Header{}
	open, exceptions := !isOff(internet), []string{}
	for _, text := range egress.DenyOut {
		denied, isRange := parseRange(text)
		if !isRange {
			return nil, nil, api.Invalidf("denyOut", "%.80q is neither an address nor a range", text)
		}
		open, exceptions = open && text != e2bwire.AllTraffic, append(exceptions, "!"+denied)
	}
	for _, text := range egress.AllowOut {
		if text == e2bwire.AllTraffic || text == "*" {
			open, exceptions = true, nil
		} else {
			allowed, _ := parseRange(text)
			rules = append(rules, allowed)
		}
	}
	if open {
		rules = slices.Concat(rules, c.internet(), exceptions)
	}
	for _, host := range slices.Sorted(maps.Keys(egress.Rules)) {
		for _, rule := range egress.Rules[host] {
			for _, name := range slices.Sorted(maps.Keys(rule.Transform.Headers)) {
				headers = append(headers, api.Header{Host: host, Name: name, Value: strings.ReplaceAll(rule.Transform.Headers[name], e2bSecretPrefix, godelSecretPrefix)})
			}
		}
	}
	return append([]string{}, rules...), headers, nil
}

// parseRange returns an address or a range as a rule has it, and anything else as it is.
func parseRange(text string) (rule string, isRange bool) {
	if prefix, err := netip.ParsePrefix(text); err == nil {
		return prefix.Masked().String(), true
	}
	_, err := netip.ParseAddr(text)
	return text, err == nil
}

// internet is as much of it as the team's ceiling has. E2B's sandboxes get it without asking.
func (c *call) internet() (rules []string) {
	team := c.Host.Team(c.team())
	whole, _ := netrule.Parse("", []string{netrule.Internet})
	ceiling, _ := netrule.Parse("", team.MaxAllow)
	if (team.Name == api.DefaultTeam && len(ceiling) == 0) || whole.Within("", ceiling) == nil {
		return []string{netrule.Internet}
	}
	for _, text := range team.MaxAllow {
		if part, _ := netrule.Parse("", []string{text}); part.Within("", whole) == nil {
			rules = append(rules, text)
		}
	}
	return rules
}

// egressOf describes the rules that are in force.
func egressOf(s *api.Sandbox) (egress e2bwire.Egress, internet bool) {
	for _, rule := range s.Allow {
		if denied, isException := strings.CutPrefix(rule, "!"); isException {
			egress.DenyOut = append(egress.DenyOut, denied)
		} else if rule != netrule.Internet {
			egress.AllowOut = append(egress.AllowOut, rule)
		}
	}
	if internet = slices.Contains(s.Allow, netrule.Internet); !internet {
		egress.DenyOut = []string{e2bwire.AllTraffic}
	}
	egress.Rules = map[string][]e2bwire.Rule{}
	for _, header := range s.Headers {
		if egress.Rules[header.Host] == nil {
			egress.Rules[header.Host] = make([]e2bwire.Rule, 1)
			egress.Rules[header.Host][0].Transform.Headers = map[string]string{}
		}
		egress.Rules[header.Host][0].Transform.Headers[header.Name] = strings.ReplaceAll(header.Value, godelSecretPrefix, e2bSecretPrefix)
	}
	return egress, internet
}

func (c *call) changeNetwork() error {
	var wanted struct {
		e2bwire.Egress
		Internet *bool `json:"allow_internet_access"`
	}
	if err := c.read(&wanted); err != nil {
		return err
	}
	if c.requireRunning() != nil {
		return api.Errorf(api.CodeConflict, "the sandbox is paused; connect to it first")
	}
	rules, headers, err := c.rulesOf(wanted.Egress, wanted.Internet)
	if err != nil {
		return err
	}
	if len(headers) > 0 && !c.sandbox.note.Trusts {
		return api.FieldErrorf(api.CodeUnsupported, "rules", "only a sandbox that was created with rules trusts the proxy that applies them")
	}
	_, err = c.godel.ChangeRules(c.ctx, c.sandbox.ID, api.ChangeRules{Remove: []string{"*"}, Allow: rules, Header: headers})
	return c.done(err)
}

// route passes a request to a sandbox's envd or to another of its ports.
func (s *Server) route(w http.ResponseWriter, r *http.Request, id, port string) {
	number, err := strconv.ParseUint(cmp.Or(port, strconv.Itoa(e2bwire.EnvdPort)), 10, 16)
	r.Header.Set(e2bwire.SandboxHeader, id)
	if number == e2bwire.EnvdPort {
		s.envd.ServeHTTP(w, r)
		return
	}
	s.handle(func(c *call) error {
		if err != nil || number == 0 {
			return api.Invalidf("port", "%.20q is not from 1 to 65535", port)
		}
		return c.servePort(uint16(number))
	}).ServeHTTP(w, r)
}

// addressed finds the sandbox that a request is routed to: as the bearer of its token if it has one of that
// sandbox's, and else as the owner if it has the address. An id alone finds nothing.
func (c *call) addressed() (hasToken bool, err error) {
	public := c.r.Header.Get(e2bwire.SandboxHeader)
	id := nativeID(public)
	kind, token := forTraffic, c.r.Header.Get(e2bwire.TrafficTokenHeader)
	if token == "" {
		kind, token = forEnvd, c.r.Header.Get(e2bwire.AccessTokenHeader)
	}
	subject, tokenErr := c.redeem(kind, token)
	switch hasToken = tokenErr == nil && subject == id; {
	case hasToken:
	case c.isAddress(public):
		var owner api.Caller
		owner, err = c.Host.Owner(c.ctx, id)
		c.actAs(owner)
	case id == "":
		return false, gone(public)
	default:
		return false, errNotPublic
	}
	if err == nil {
		err = c.find(id)
	}
	if api.HasCode(err, api.CodeNotFound) || api.HasCode(err, api.CodeNotRunning) {
		return false, gone(public)
	}
	return hasToken, err
}

var errNotPublic = api.Errorf(api.CodeForbidden,
	"this id does not open the sandbox's ports; use the sandboxId that E2B's API gives a member, or send the sandbox's token in %s", e2bwire.TrafficTokenHeader)

// awake resumes the sandbox for traffic, if it was made to.
func (c *call) awake() error {
	s := &c.sandbox
	switch {
	case s.state() == e2bwire.Running:
		return nil
	case s.note.AutoResume:
		return c.resume(max(s.note.Timeout, defaultTimeout), false)
	}
	return gone(s.publicID)
}

// servePort opens to whoever has its address only a sandbox that was made through this API, and not as private.
func (c *call) servePort(port uint16) error {
	hasToken, err := c.addressed()
	if err != nil {
		return err
	}
	s := &c.sandbox
	if c.caller.Role == api.RoleViewer || (!hasToken && !s.hasPublicPorts()) {
		return errNotPublic
	}
	if err := c.awake(); err != nil {
		return err
	}
	if s.State == api.Paused {
		// It is only idle.
		if _, err := c.godel.Resume(c.ctx, s.ID); err != nil {
			return err
		}
	}
	passed := c.r.Clone(c.ctx)
	for _, name := range []string{e2bwire.TrafficTokenHeader, e2bwire.AccessTokenHeader, e2bwire.KeyHeader} {
		passed.Header.Del(name)
	}
	passed.Host = cmp.Or(strings.ReplaceAll(s.note.MaskHost, "${PORT}", strconv.Itoa(int(port))), passed.Host)
	if err := c.Host.ServePort(c.w, passed, &s.Sandbox, port); err != nil {
		return refuse(http.StatusBadGateway, "The sandbox is running but port is not open: %v", err)
	}
	return nil
}
