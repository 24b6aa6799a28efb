package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausesDoubleUpToTheLimitAndEndWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 18*time.Second)
		defer cancel()
		began, pause := time.Now(), New(time.Second, 5*time.Second)
		var ends []float64
		for pause.Wait(ctx) == nil {
			ends = append(ends, time.Since(began).Seconds())
		}
		require.Equal(t, []float64{1, 3, 7, 12, 17}, ends)
		require.Equal(t, 18*time.Second, time.Since(began))
	})
}
