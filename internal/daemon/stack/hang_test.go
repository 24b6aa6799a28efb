package stack

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAHangIsFoundSoonAfterAFullDiskAndASlowDiskIsNone(t *testing.T) {
	for name, test := range map[string]struct {
		probeTakes, fullFor, foundAfter time.Duration
	}{
		"a hang after a full disk":          {probeTakes: time.Hour, fullFor: time.Second, foundAfter: 5 * time.Second},
		"a hang for no known reason":        {probeTakes: time.Hour, foundAfter: 2 * time.Minute},
		"a slow disk":                       {probeTakes: time.Minute},
		"a full disk on which NATS answers": {probeTakes: time.Second, fullFor: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
				defer cancel()
				began := time.Now()
				probe := func() {
					select {
					case <-ctx.Done():
					case <-time.After(test.probeTakes):
					}
				}
				hung := awaitHang(ctx, probe, func() bool { return time.Since(began) < test.fullFor })
				if assert.Equal(t, test.foundAfter != 0, hung); hung {
					assert.Equal(t, test.foundAfter, time.Since(began))
				}
			})
		})
	}
}
