package lease

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestALeaseLastsAsLongAsItIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var expiry atomic.Int64
		renew := func(context.Context) { expiry.Store(time.Now().Add(time.Duration(TTL)).UnixNano()) }
		renew(t.Context())
		release := Keep(t.Context(), renew)
		for range 3600 {
			time.Sleep(time.Second)
			assert.Greater(t, expiry.Load(), time.Now().UnixNano())
		}
		release()
		time.Sleep(time.Duration(TTL) + time.Second)
		assert.Less(t, expiry.Load(), time.Now().UnixNano())
	})
}
