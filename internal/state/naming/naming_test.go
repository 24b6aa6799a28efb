package naming

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func TestFind(t *testing.T) {
	var sandboxes []*api.Sandbox
	add := func(id, name, team, member string, state api.State) {
		sandboxes = append(sandboxes, &api.Sandbox{ID: id, Name: name, Team: team, Member: member, State: state, CreatedAt: time.Unix(int64(len(sandboxes)), 0)})
	}
	add("sb-a1", "live", "red", "ada", api.Running)
	add("sb-a2", "live", "red", "ada", api.Stopped)
	add("sb-b2", "ended", "red", "ada", api.Stopped)
	add("sb-b1", "ended", "red", "ada", api.Failed)
	add("sb-c1", "ended", "blue", "ada", api.Running)
	add("sb-d1", "c", "red", "ada", api.Running)
	add("sb-e1", "hers", "blue", "ada", api.Running)
	add("sb-e2", "his", "blue", "sam", api.Running)
	for index := range 12 {
		add(fmt.Sprintf("sb-f%02d", index), "", "red", "ada", api.Running)
	}
	ada, organisation := Asker{"red", "ada"}, Asker{Member: "eve"}
	for _, c := range []struct {
		ref          string
		asker        Asker
		found, fault string
	}{
		{"live", ada, "sb-a1", ""}, {"ended", ada, "sb-b1", ""}, {"c", ada, "sb-d1", ""}, {"sb-c", ada, "sb-c1", ""}, {"d", ada, "sb-d1", ""},
		{"hers", ada, "sb-e1", ""}, {"his", organisation, "sb-e2", ""}, {"", ada, "", ""}, {"sb-", ada, "", ""}, {"other", ada, "", ""},
		{"his", ada, "", "give its id: sb-e2 (his, running, team blue)"},
		{"ended", organisation, "", "sb-b1 (ended, failed, team red), sb-c1 (ended, running, team blue)"},
		{"a", ada, "", "2 sandboxes, so give more of it: sb-a1 (live, running, team red), sb-a2"},
		{"sb-f", ada, "", "sb-f09 (running, team red), and 2 more"},
	} {
		for range 2 {
			slices.Reverse(sandboxes)
			found, err := Find(c.ref, c.asker, slices.Values(sandboxes))
			if c.fault != "" {
				require.ErrorContains(t, err, c.fault)
				continue
			}
			require.NoError(t, err)
			if assert.Equal(t, c.found == "", found == nil, c.ref) && found != nil {
				assert.Equal(t, c.found, found.ID, c.ref)
			}
		}
	}
}
