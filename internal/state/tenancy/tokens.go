package tenancy

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strings"
	"time"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Hash is what is stored of a token. Tokens are random, so a fast hash gives nothing away.
func Hash(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// TokenID follows from a token's hash, so that a bearer's record is found without a search.
func TokenID(hash string) string { return "tk-" + eventwire.DeriveID(hash)[:16] }

// Operator is the local administrator, whose token comes from the stack's secret.
var Operator = api.Caller{Member: api.AdminMember, Role: api.RoleAdmin, Host: true}

const serviceTokenPrefix = "service-"

// Service is a team's service member, whose credentials come from the stack's secret too. That of the
// administrator's team is the administrator's own systems, so it has the host grant.
func Service(team api.Team) api.Caller {
	id := fmt.Sprintf("%s%d-%s", serviceTokenPrefix, team.Credentials, team.Name)
	return api.Caller{Token: id, Team: team.Name, Member: api.ServiceMember, Role: api.RoleMember, Host: team.Name == api.DefaultTeam}
}

// Valid reports whether the token with that id, and each that it came from, is in force.
func (d *Directory) Valid(id string, now time.Time) bool {
	for id != "" {
		if rest, isService := strings.CutPrefix(id, serviceTokenPrefix); isService {
			_, team, _ := strings.Cut(rest, "-")
			return Service(d.Teams[team]).Token == id
		}
		token, known := d.Tokens[id]
		if !known || ended(token.Token, now) {
			return false
		}
		id = token.Parent
	}
	return true
}

func ended(token api.Token, now time.Time) bool {
	return !token.RevokedAt.IsZero() || (!token.ExpiresAt.IsZero() && !now.Before(token.ExpiresAt))
}

// MayManage reports whether the caller may list and revoke the token.
func (d *Directory) MayManage(caller api.Caller, token api.Token) bool {
	organisation := token.Organisation
	if token.Team != "" {
		organisation = d.Teams[token.Team].Organisation
	}
	if caller.Role == api.RoleAdmin && caller.Spans(organisation, token.Team) {
		return true
	}
	for id := token.Token; id != ""; id = d.Tokens[id].Parent {
		if id == caller.Token {
			return true
		}
	}
	return false
}

// storeToken also drops the tokens that ended long ago, so that short-lived ones do not pile up.
func (d *Directory) storeToken(token control.TokenRecord, now time.Time) {
	d.Tokens[token.Token.Token] = token
	const sweepEvery = 64
	if len(d.Tokens)%sweepEvery == 0 {
		horizon := now.Add(-api.Retention)
		maps.DeleteFunc(d.Tokens, func(_ string, old control.TokenRecord) bool {
			return (!old.RevokedAt.IsZero() && old.RevokedAt.Before(horizon)) || (!old.ExpiresAt.IsZero() && old.ExpiresAt.Before(horizon))
		})
	}
}
