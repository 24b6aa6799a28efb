// Package lease ties the life of a sandbox that the gateway starts for one call to that call. If the
// gateway dies, the sandbox must not go on being billed and taking the team's quota.
package lease

import (
	"context"
	"time"

	"godel.dev/godel/pkg/api"
)

// TTL is what such a sandbox is spawned with, and what each renewal asks for.
const TTL = api.Duration(time.Minute)

// Keep calls renew in the background until ctx ends or release is called. Several may fail before the TTL runs out.
func Keep(ctx context.Context, renew func(context.Context)) (release func()) {
	ctx, release = context.WithCancel(ctx)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Duration(TTL) / 6):
				renew(ctx)
			}
		}
	}()
	return release
}
