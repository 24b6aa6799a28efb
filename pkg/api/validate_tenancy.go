package api

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"
)

// Limits on configuration.
const (
	MaxTeams   = 500
	MaxWeight  = 10_000
	MaxMembers = 1000
	// MaxPriority bounds a spawn's priority, either way from 0.
	MaxPriority = 1000
)

// Validate returns an *Error whose field is a path, such as teams[2].weight.
func (c *Config) Validate() error {
	if c.Version != 0 && c.Version != 1 {
		return Invalidf("version", "%d is unknown; this Godel reads version 1", c.Version)
	}
	if slices.ContainsFunc(c.Backends, func(backend string) bool { return !IsName(backend) }) {
		return Invalidf("backends", "%.80q is not a list of backends' names", c.Backends)
	}
	return firstError(
		validateEach("organisations", c.Organisations, (*Organisation).Validate, func(o Organisation) string { return o.Name }),
		validateEach("teams", c.Teams, (*Team).Validate, func(t Team) string { return t.Name }),
		validateEach("prices", c.Prices, (*Price).Validate, func(p Price) string { return p.Backend + " from " + p.From.String() }),
		validateEach("models", c.Models, (*Model).Validate, func(m Model) string { return m.Name }), c.validateDefaultModel(),
	)
}

func (c *Config) validateDefaultModel() error {
	isDefault := func(model Model) bool { return model.Default }
	if first := slices.IndexFunc(c.Models, isDefault); slices.ContainsFunc(c.Models[first+1:], isDefault) {
		return Invalidf(fmt.Sprintf("models[%d].default", first), "only one model can be the default")
	}
	return nil
}

func validateEach[T any](field string, items []T, validate func(*T) error, name func(T) string) error {
	seen := map[string]bool{}
	for index := range items {
		place := fmt.Sprintf("%s[%d]", field, index)
		if err := validate(&items[index]); err != nil {
			return inField(place, err)
		}
		if seen[name(items[index])] {
			return Invalidf(place, "%s is given twice", name(items[index]))
		}
		seen[name(items[index])] = true
	}
	return nil
}

// inField makes an error about a field of a part into one about the whole.
func inField(part string, err error) error {
	inner, ok := errors.AsType[*Error](err)
	if !ok {
		return err
	}
	outer := *inner
	outer.Field, outer.Message = part+"."+inner.Field, part+"."+inner.Message
	return &outer
}

// Validate returns an *Error that names the first field at fault.
func (o *Organisation) Validate() error {
	return firstError(validateName("name", o.Name), o.validate(), validateWebhook(o.Webhook), o.validateCell())
}

// Validate returns an *Error that names the first field at fault.
func (t *Team) Validate() error {
	defaults := Spawn{Resources: t.Defaults}
	if err := firstError(
		validateName("name", t.Name), t.validate(), validateWebhook(t.Webhook), inField("defaults", defaults.validateResources()),
		validateEach("members", t.Members, (*Member).Validate, func(m Member) string { return m.Name }), t.validateRepos(), t.validateBuckets(),
	); err != nil {
		return err
	}
	switch {
	case t.Organisation != "" && !IsName(t.Organisation):
		return validateName("organisation", t.Organisation)
	case t.Weight < 0 || t.Weight > MaxWeight:
		return Invalidf("weight", "%d is not between 1 and %d", t.Weight, MaxWeight)
	case t.MaxRate < 0 || t.MaxRate > 1e6:
		return Invalidf("max_rate", "%d is not between 1 and a million", t.MaxRate)
	case t.Credentials < 0:
		return Invalidf("credentials", "must not be negative")
	case len(t.Members) > MaxMembers:
		return Invalidf("members", "at most %d", MaxMembers)
	case slices.ContainsFunc(t.Backends, func(backend string) bool { return !IsName(backend) }):
		return Invalidf("backends", "%.80q is not a list of backends' names", t.Backends)
	case t.DefaultBackend != "" && (!IsName(t.DefaultBackend) || !t.MayUse(t.DefaultBackend)):
		return Invalidf("default_backend", "%.80q is not one of the team's backends", t.DefaultBackend)
	case t.Isolation != "" && !t.Isolation.Known():
		return Invalidf("isolation", "%.80q is not one of process and vm", t.Isolation)
	case t.Isolation == IsolationNone && t.Name != DefaultTeam:
		return Invalidf("isolation", "none would give the team the whole host, so only the team %s may have it", DefaultTeam)
	}
	return nil
}

// MayUse reports whether the team may have sandboxes on that backend.
func (t *Team) MayUse(backend string) bool {
	return len(t.Backends) == 0 || slices.Contains(t.Backends, backend)
}

func (t *Team) validateRepos() error {
	for _, root := range t.RepoRoots {
		if validateLine("repo_roots", root, MaxPathSize) != nil || !path.IsAbs(root) {
			return Invalidf("repo_roots", "%.80q is not an absolute path", root)
		}
	}
	for _, prefix := range t.RepoURLs {
		if validateLine("repo_urls", prefix, MaxPathSize) != nil || !IsRepoURL(prefix) || IsLocalRepo(prefix) || hasPassword(prefix) || strings.Contains(strings.TrimSuffix(prefix, "/*"), "*") {
			return Invalidf("repo_urls", "each must be the start of a server's URL, without a password, as in https://git.example.com/acme")
		}
	}
	return nil
}

// Validate returns an *Error that names the first field at fault.
func (m *Member) Validate() error { return firstError(validateMember("name", m.Name), m.validate()) }

// Validate returns an *Error that names the first field at fault.
func (p *Price) Validate() error {
	for field, rate := range map[string]Money{"cpu_hour": p.CPUHour, "gib_hour": p.GiBHour, "gib_month": p.GiBMonth} {
		if rate < 0 || rate > 1_000_000*Dollar {
			return Invalidf(field, "%s is not between 0 and a million dollars", rate)
		}
	}
	return validateName("backend", p.Backend)
}

// Validate returns an *Error that names the first field at fault.
func (n *NewToken) Validate() error {
	switch {
	case n.User != "" && n.Agent != "":
		return Invalidf("agent", "a token is for a user or for an agent, not both")
	case n.User == "" && n.Agent == "":
		return Invalidf("user", "name the user or the agent that the token is for")
	case strings.Contains(n.User+n.Agent, "/"):
		return Invalidf("user", "a name has no slash")
	case n.Role != "" && !slices.Contains(roles, n.Role):
		return Invalidf("role", "%.80q is not one of admin, member and viewer", n.Role)
	case n.Agent != "" && n.Role == RoleAdmin:
		return Invalidf("role", "an agent cannot be an admin")
	case n.Agent != "" && n.Host:
		return Invalidf("host", "an agent cannot have the host grant")
	case slices.ContainsFunc(n.Unlimited, func(name string) bool { return !slices.Contains(capNames, name) }):
		return Invalidf("unlimited", "%.80q is not a list of caps; they are %s", n.Unlimited, strings.Join(capNames, ", "))
	case len(n.Hash) != 64 || strings.Trim(n.Hash, "0123456789abcdef") != "":
		return Invalidf("hash", "must be the token's SHA-256, in lower-case hex")
	case n.Agent != "":
		return firstError(validateMember("agent", n.Agent), n.validate())
	}
	return firstError(validateMember("user", n.User), n.validate())
}

// Validate returns an *Error that names the first field at fault.
func (s *Spend) Validate() error {
	switch {
	case s.Item == "" || slices.Contains([]string{ItemCPU, ItemMemory, ItemStorage}, s.Item):
		return Invalidf("item", "name what was bought, other than cpu, memory and storage")
	case s.Quantity < 0 || s.Quantity > 1e12:
		return Invalidf("quantity", "%d is not between 0 and a million million", s.Quantity)
	case s.Cost < 0 || s.Cost > 100_000*Dollar:
		return Invalidf("cost", "%s is not between 0 and 100000 dollars", s.Cost)
	}
	return firstError(validateLine("item", s.Item, MaxNameSize), validateLabels(s.Label))
}

// Validate returns an *Error that names the first field at fault.
func (v *Void) Validate() error {
	first, fromErr := time.Parse(time.DateOnly, v.From)
	last, toErr := time.Parse(time.DateOnly, v.To)
	switch {
	case v.Item == "":
		return Invalidf("item", "name what was charged for")
	case v.Cost <= 0:
		return Invalidf("cost", "must be above 0")
	case strings.TrimSpace(v.Reason) == "":
		return Invalidf("reason", "say why, for the record")
	case fromErr != nil:
		return Invalidf("from", "%.40q is not a day like 2026-01-31, year first", v.From)
	case toErr != nil || last.Before(first):
		return Invalidf("to", "%.40q is not a day like 2026-01-31, on or after %s", v.To, v.From)
	}
	return firstError(validateLine("item", v.Item, MaxNameSize), validateLine("member", v.Member, MaxNameSize),
		validateLine("reporter", v.Reporter, MaxNameSize), validateLine("reason", v.Reason, MaxPathSize))
}

func (c Caps) validate() error {
	switch {
	case c.MaxSandboxes < 0:
		return Invalidf("max_sandboxes", "must not be negative")
	case c.MaxMemory != 0 && c.MaxMemory < MinResources.Memory:
		return Invalidf("max_memory", "%s would fit no sandbox; a number without a unit is bytes", c.MaxMemory)
	case c.MaxDisk != 0 && c.MaxDisk < MinResources.Disk:
		return Invalidf("max_disk", "%s would fit no sandbox; a number without a unit is bytes", c.MaxDisk)
	}
	return nil
}

func validateName(field, name string) error {
	if !IsName(name) {
		return Invalidf(field, "%.80q must be 1 to 63 lower-case letters, digits and dashes", name)
	}
	return nil
}

func validateMember(field, name string) error {
	if slices.Contains(strings.Split(name, "/"), "") {
		return Invalidf(field, "%.80q is not a name", name)
	}
	return validateLine(field, name, MaxNameSize)
}

func validateWebhook(address string) error {
	parsed, err := url.Parse(address)
	if address != "" && (err != nil || len(address) > MaxPathSize || parsed.Host == "" || parsed.User != nil || (parsed.Scheme != "http" && parsed.Scheme != "https")) {
		return Invalidf("webhook", "must be an http or https URL without a password")
	}
	return nil
}
