package kata

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// lateContext has a deadline whose timer has not fired, as on a busy host.
type lateContext struct {
	context.Context
	deadline time.Time
}

func (c lateContext) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAFailureAtTheDeadlineDoesNotHideTheOneBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		late := lateContext{ctx, time.Now().Add(time.Second)}
		err := retry(late, func(context.Context) error {
			if time.Now().Before(late.deadline) {
				return apierrors.NewTooManyRequests("busy", 1)
			}
			return errors.New("would exceed context deadline")
		})
		require.True(t, apierrors.IsTooManyRequests(err), err)
	})
}
