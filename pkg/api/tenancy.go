package api

import (
	"slices"
	"strings"
	"time"
)

// DefaultOrganisation holds the teams that name no other.
const DefaultOrganisation = "default"

// Caps bound an organisation, a team or a member, with all that is under it. Zero is no bound.
// JSON leaves such a cap out. A request may also write it as Unlimited, but not as 0.
type Caps struct {
	MaxSandboxes int  `json:"max_sandboxes,omitempty" cap:"unlimited"`
	MaxCPU       CPU  `json:"max_cpu,omitempty" cap:"unlimited"`
	MaxMemory    Size `json:"max_memory,omitempty" cap:"unlimited"`
	MaxDisk      Size `json:"max_disk,omitempty" cap:"unlimited"`
	// Budget is for each calendar month, in UTC.
	Budget Money `json:"budget,omitempty" cap:"unlimited"`
}

// Organisation is a group of teams.
type Organisation struct {
	Name string `json:"name"`
	Caps
	// Webhook is the URL that is told when the budget is nearly, and wholly, spent.
	Webhook string `json:"webhook,omitempty"`
	// Cell has the scheduler and the nodes that serve its teams, DefaultCell by default.
	Cell string `json:"cell,omitempty"`
}

// Team is who owns sandboxes. Teams never see each other's.
type Team struct {
	Name         string `json:"name"`
	Organisation string `json:"organisation,omitempty"`
	Caps
	// Webhook is told about the budgets of the team and of its members.
	Webhook string `json:"webhook,omitempty"`
	// Weight is the team's share of a cluster that is full, 1 by default.
	Weight int `json:"weight,omitempty" cap:"default"`
	// MaxRate is in requests a second, DefaultMaxRate by default.
	MaxRate int `json:"max_rate,omitempty" cap:"default"`
	// Backends are those that it may use, in the order in which they are tried, or else DefaultChain.
	// A request that names none begins at DefaultBackend.
	Backends       []string `json:"backends,omitempty"`
	DefaultBackend string   `json:"default_backend,omitempty"`
	// Isolation is its floor, process by default.
	Isolation Isolation `json:"isolation,omitempty"`
	// Defaults are the limits of a sandbox that asks for none.
	Defaults Resources `json:"defaults,omitzero"`
	// RepoRoots are host folders, and RepoURLs prefixes of URLs, under which it may name a repository.
	RepoRoots []string `json:"repo_roots,omitempty"`
	RepoURLs  []string `json:"repo_urls,omitempty"`
	// Buckets are prefixes of the s3:// and gs:// URLs that its recursive agents may read. After a ? each
	// has the options with which it is opened. A path on the host goes by RepoRoots.
	Buckets []string `json:"buckets,omitempty"`
	// Images are prefixes of the registry references that its templates may name. An image on the host
	// goes by RepoRoots.
	Images []string `json:"images,omitempty"`
	// Allow has network rules for all of its sandboxes. MaxAllow is the ceiling within which its members
	// may add others: none if it is empty, but in the administrator's team the internet, or any with the host grant.
	Allow    []string `json:"allow,omitempty"`
	MaxAllow []string `json:"max_allow,omitempty"`
	// Nested lets it ask for jails in which commands make namespaces of their own.
	Nested bool `json:"nested,omitempty"`
	// MaxStorage bounds its snapshots, templates and volumes together.
	MaxStorage Size `json:"max_storage,omitempty" cap:"unlimited"`
	// Members are users and agents that have caps of their own.
	Members []Member `json:"members,omitempty"`
	// Credentials numbers the team's service token and NATS password. Raising it replaces both.
	Credentials int `json:"credentials,omitempty"`
}

// DefaultMaxRate bounds a team's request events a second. It may send five seconds' worth at once.
const DefaultMaxRate = 1000

// Member is a user or an agent of a team. An agent's name is its maker's, a slash, and its own.
type Member struct {
	Name string `json:"name"`
	Caps
}

// ServiceMember is who a team's own systems act as, on the bus or with the token of `godel env`.
const ServiceMember = "service"

// AdminMember is who the local administrator acts as.
const AdminMember = "admin"

// Price is what a backend costs from one moment on.
type Price struct {
	Backend string `json:"backend"`
	// CPUHour and GiBHour are charged on a sandbox's limits while it runs.
	CPUHour Money `json:"cpu_hour"`
	GiBHour Money `json:"gib_hour"`
	// GiBMonth is charged on saved work and job output while they are kept, for each 30 days.
	GiBMonth Money `json:"gib_month"`
	// From is when it was asked to begin, and Effective when it does, which is never in the past.
	From      Date      `json:"from,omitzero"`
	Effective time.Time `json:"effective,omitzero"`
}

// Date is a moment. In JSON it is an RFC 3339 time, or a day, which begins at midnight UTC.
type Date struct{ time.Time }

// ParseDate reads 2026-01-31 or an RFC 3339 time.
func ParseDate(text string) (Date, error) {
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700"} {
		// An offset can lead to a year that JSON has no form for.
		if parsed, err := time.Parse(layout, strings.TrimSpace(text)); err == nil && parsed.UTC().Year() >= 0 && parsed.UTC().Year() <= 9999 {
			return Date{parsed.UTC()}, nil
		}
	}
	return Date{}, Errorf(CodeInvalid, "%.40q is not a date like 2026-01-31, year first, or a time like 2026-01-31T09:00:00Z", text)
}

// UnmarshalJSON implements json.Unmarshaler.
func (d *Date) UnmarshalJSON(data []byte) error { return unmarshalQuantity(data, d, ParseDate) }

// Config is what `godel apply` takes. Each thing that it names is set whole; the rest stay as they are.
type Config struct {
	// Version is 1, or absent.
	Version       int            `json:"version,omitempty"`
	Organisations []Organisation `json:"organisations,omitempty"`
	Teams         []Team         `json:"teams,omitempty"`
	Prices        []Price        `json:"prices,omitempty"`
	Models        []Model        `json:"models,omitempty"`
	// Backends names your own backends that no node runs yet, so that this Config's teams and prices may use them.
	Backends []string `json:"backends,omitempty"`
}

// Applied lists what a change of configuration changed, as "team red" and the like.
type Applied struct {
	Changed []string `json:"changed"`
	// Warnings are about budgets that no price can reach. Only the gateway's answer has them.
	Warnings []string `json:"warnings,omitempty"`
}

// Scope is one level of the hierarchy: an organisation, a team, or a member of a team.
type Scope struct {
	Organisation string `json:"organisation,omitempty"`
	Team         string `json:"team,omitempty"`
	Member       string `json:"member,omitempty"`
}

// String names the scope uniquely, as in "team red" or "member red/alice".
func (s Scope) String() string {
	switch {
	case s.Member != "":
		return "member " + s.Team + "/" + s.Member
	case s.Team != "":
		return "team " + s.Team
	}
	return "organisation " + s.Organisation
}

// Scopes lists, widest first, the levels that what a member owns counts towards.
func Scopes(organisation, team, member string) []Scope {
	scopes := []Scope{{Organisation: organisation}, {Team: team}}
	for end := range len(member) + 1 {
		if end > 0 && (end == len(member) || member[end] == '/') {
			scopes = append(scopes, Scope{Team: team, Member: member[:end]})
		}
	}
	return scopes
}

// Scopes lists the levels that the sandbox counts towards.
func (s *Sandbox) Scopes() []Scope { return Scopes(s.Organisation, s.Team, s.Member) }

// Role is what a caller may do with what it sees.
type Role string

// The roles, each with the rights of those before it.
const (
	RoleViewer Role = "viewer"
	RoleMember Role = "member"
	RoleAdmin  Role = "admin"
)

var roles = []Role{RoleViewer, RoleMember, RoleAdmin}

// AtLeast reports whether r has the rights of other.
func (r Role) AtLeast(other Role) bool { return slices.Index(roles, r) >= slices.Index(roles, other) }

// Caller is who makes a request. With neither Organisation nor Team it spans the installation.
type Caller struct {
	// Token is the id of the token that it used.
	Token        string `json:"token,omitempty"`
	Organisation string `json:"organisation,omitempty"`
	Team         string `json:"team,omitempty"`
	Member       string `json:"member"`
	// Agent confines it to what it, and the agents that it made, own.
	Agent bool `json:"agent,omitempty"`
	Role  Role `json:"role"`
	// Host is the host grant: in the team DefaultTeam it may use the host's files, programs and network.
	Host bool `json:"host,omitempty"`
}

// IsOperator reports whether the caller administers the whole installation.
func (c Caller) IsOperator() bool { return c.Role == RoleAdmin && c.Organisation == "" && c.Team == "" }

// Spans reports whether the caller belongs to, or stands above, that team. An organisation's
// callers never span the administrator's team, where the host grant holds.
func (c Caller) Spans(organisation, team string) bool {
	return (c.Organisation == "" || (c.Organisation == organisation && team != DefaultTeam)) && (c.Team == "" || c.Team == team)
}

// Sees reports whether what that member of that team owns exists for the caller.
func (c Caller) Sees(organisation, team, member string) bool {
	return c.Spans(organisation, team) && (!c.Agent || c.Covers(member))
}

// Covers reports whether member is the caller or an agent under it.
func (c Caller) Covers(member string) bool {
	return member == c.Member || strings.HasPrefix(member, c.Member+"/")
}

// NewToken asks for a token that is no wider than the caller's own. It names a User or an Agent.
type NewToken struct {
	// Organisation and Team default to the caller's.
	Organisation string `json:"organisation,omitempty"`
	Team         string `json:"team,omitempty"`
	User         string `json:"user,omitempty"`
	Agent        string `json:"agent,omitempty"`
	// Role defaults to member, or to viewer for a viewer.
	Role Role     `json:"role,omitempty"`
	TTL  Duration `json:"ttl,omitempty"`
	// Host gives a user the host grant, which the caller must have.
	Host bool `json:"host,omitempty"`
	// Caps that are set become the user's or agent's own, and the others stay as they are.
	Caps
	// Unlimited has the JSON names of the caps to lift. Writing a cap as Unlimited does the same.
	Unlimited []string `json:"unlimited,omitempty"`
	// Hash is the SHA-256 of the token, in hex. The gateway makes the token if there is none.
	Hash string `json:"hash,omitempty"`
}

// Token is a credential as it is stored and listed.
type Token struct {
	// Caller is who its bearer is. Caller.Token is its id.
	Caller
	// Parent is the token that made it. It ends when that one does.
	Parent    string    `json:"parent,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	RevokedAt time.Time `json:"revoked_at,omitzero"`
	// Secret is only in the answer that creates the token.
	Secret string `json:"secret,omitempty"`
}

// Target names what a pause, a resume or a revocation is about.
type Target struct {
	// ID defaults to the event's subject.
	ID string `json:"id,omitempty"`
}
