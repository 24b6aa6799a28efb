package api_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestWhatHasFailed(t *testing.T) {
	job := func(reason api.Reason, code int) api.Sandbox {
		return api.Sandbox{State: api.Stopped, Reason: reason, JobResult: &api.JobResult{ExitCode: code}}
	}
	for _, sandbox := range []api.Sandbox{
		{State: api.Failed}, {State: api.Stopped, Work: &api.Work{PushError: "refused"}}, job(api.ReasonFinished, 1), job(api.ReasonRequested, 143),
		job(api.ReasonTimeout, 124), job(api.ReasonOutOfMemory, 137), job(api.ReasonExpired, 0), job(api.ReasonNoBudget, 0),
	} {
		assert.True(t, sandbox.HasFailed(), "%+v", sandbox)
	}
	for _, sandbox := range []api.Sandbox{
		{State: api.Running}, {State: api.Stopped, Reason: api.ReasonExpired}, job(api.ReasonFinished, 0), job(api.ReasonRequested, 0),
	} {
		assert.False(t, sandbox.HasFailed(), "%+v", sandbox)
	}
}
