package gateway

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func TestASurveyFailsWhatIsWrongAndNoMore(t *testing.T) {
	hourly := []serviceState{{name: "audit", presence: eventlog.Presence{Interval: api.Duration(time.Hour)}}}
	for _, test := range []struct {
		found   survey
		failing string
	}{
		{survey{requests: 500, oldestRequest: time.Second, unsealed: time.Second}, ""},
		{survey{sealed: time.Now().Add(-24 * time.Hour)}, ""},
		{survey{services: hourly, unsealed: time.Hour}, ""},
		{survey{services: hourly, unsealed: 4 * time.Hour}, "archive"},
		{survey{unsealed: 2 * time.Minute}, "archive"},
		{survey{archiveErr: errors.New("/private/path")}, "archive"},
		{survey{requests: 1, oldestRequest: time.Minute}, "requests"},
		{survey{server: eventlog.Presence{Failed: true}}, "log"},
		{survey{server: eventlog.Presence{OnReserve: true}}, "disk"},
		{survey{services: []serviceState{{name: "scheduler", cell: "east", err: eventlog.ErrAbsent}}}, "scheduler east"},
		{survey{services: []serviceState{{name: "health", err: context.DeadlineExceeded}}}, "health"},
	} {
		var failing []string
		for _, check := range test.found.checks(false) {
			if assert.NotContains(t, check.Detail, "/private"); !check.OK {
				failing = append(failing, check.Name)
			}
		}
		assert.Equal(t, test.failing, strings.Join(failing, ", "), "%+v", test.found)
	}
}

func TestAKindOfFactMustExist(t *testing.T) {
	for _, kind := range []string{"exec", "exec.started", "dev.godel.exec", events.ExecStarted.Name} {
		selects, err := kindFilter([]string{kind})
		require.NoError(t, err)
		assert.True(t, selects(events.ExecStarted.Name), kind)
		assert.False(t, selects(events.TokenRevoked.Name), kind)
	}
	for kind, advice := range map[string]string{
		"execs": `did you mean "exec"?`, "token.create": `did you mean "token.created"?`, "dev.godel.file.raed.v1": `did you mean "file.read"?`,
		"spawn": "the kinds are access, ", "": "the kinds are",
	} {
		_, err := kindFilter([]string{"exec", kind})
		assert.ErrorContains(t, err, advice)
	}
}
