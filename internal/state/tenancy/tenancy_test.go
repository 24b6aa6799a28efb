package tenancy

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func tell[T any](t *testing.T, d *Directory, at time.Time, kind events.Type[T], data T) {
	require.NoError(t, d.Apply(kind.New(events.Meta{Time: at}, data)))
}

func TestTokensThatEndedLongAgoAreDroppedAndStayInvalid(t *testing.T) {
	d := New()
	store := func(at time.Time, id string, token api.Token) {
		token.Token = id
		tell(t, d, at, control.TokenStored, control.TokenRecord{Token: token})
	}
	later := start.Add(api.Retention + time.Hour)
	store(start, "revoked", api.Token{RevokedAt: start})
	store(start, "expired", api.Token{ExpiresAt: start})
	store(start, "orphan", api.Token{Parent: "revoked"})
	store(later, "recent", api.Token{RevokedAt: later})
	for index := range 100 {
		store(later, fmt.Sprint(index), api.Token{})
	}
	assert.NotContains(t, d.Tokens, "revoked")
	assert.NotContains(t, d.Tokens, "expired")
	assert.Contains(t, d.Tokens, "recent")
	assert.False(t, d.Valid("orphan", later))
	assert.True(t, d.Valid("0", later))
}

func TestATeamIsInItsOrganisationsCell(t *testing.T) {
	d := New()
	assert.False(t, d.HasCells())
	tell(t, d, start, events.OrganisationConfigured, api.Organisation{Name: "acme", Cell: "west"})
	tell(t, d, start, events.TeamConfigured, api.Team{Name: "red", Organisation: "acme"})
	assert.True(t, d.HasCells())
	assert.Equal(t, "west", d.CellOf("red"))
	assert.Equal(t, api.DefaultCell, d.CellOf(api.DefaultTeam))
}

func TestEachCapIsNamedWhenItIsPassed(t *testing.T) {
	use := Use{}.Plus(2, api.Resources{CPU: api.Core, Memory: api.GiB, Disk: api.GiB})
	for want, caps := range map[string]api.Caps{
		"sandboxes": {MaxSandboxes: 1}, "cpu": {MaxCPU: api.Core}, "memory": {MaxMemory: api.GiB}, "disk": {MaxDisk: api.GiB},
		"": {MaxSandboxes: 2, MaxCPU: 2 * api.Core, MaxMemory: 2 * api.GiB, MaxDisk: 2 * api.GiB},
	} {
		field, _ := use.Over(caps)
		assert.Equal(t, want, field)
	}
}
