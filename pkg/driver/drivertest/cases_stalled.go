package drivertest

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

var stalledCases = []Case{{Name: "StalledClientsHoldLittleMemoryAndLoseNoOutput", Alone: true, Run: stalledClientsHoldLittleMemory}}

func stalledClientsHoldLittleMemory(t *T) {
	hosttest.Slow(t, hosttest.CI)
	const blocks = 16
	id := t.Spawn(api.Spawn{})
	script := t.repeatBlock(id, blocks)
	t.Sh(id, script+" > long")
	before, err := t.residentMemory()
	require.NoError(t, err)

	// This reader has stood still the longest, and so is the first to be broken off.
	paused, resumed := make(chan struct{}), make(chan struct{})
	resume := sync.OnceFunc(func() { close(resumed) })
	defer resume()
	output := &blockChecker{each: func(index int) {
		if index == 0 {
			close(paused)
			<-resumed
		}
	}}
	pager := t.converse(t.ctx, id, api.Exec{Command: Script(script)}, client.Streams{Stdout: output})
	<-paused

	flood, leave := context.WithCancel(t.ctx)
	var clients sync.WaitGroup
	defer func() { leave(); clients.Wait() }()
	var waiting atomic.Int64
	stall := func(method, route, body string) {
		request, err := http.NewRequestWithContext(flood, method, fmt.Sprint(t.Client.URL, "/v1/sandboxes/", id, route), strings.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+t.Client.Token)
		waiting.Add(1)
		clients.Go(func() {
			response, err := t.Client.HTTP.Do(request)
			if waiting.Add(-1); assert.NoError(t, err) {
				<-flood.Done()
				_ = response.Body.Close()
			}
		})
	}
	for range t.scaled(8) {
		stall(http.MethodPost, "/exec", `{"command":["sh","-c","cat long; cat long >&2"]}`)
	}
	for range t.scaled(100) {
		stall(http.MethodGet, "/file?path=long", "")
	}
	most := before
	t.Until("every call has its answer's beginning", func() bool {
		now, err := t.residentMemory()
		require.NoError(t, err)
		most = max(most, now)
		return waiting.Load() == 0
	})
	assert.Less(t, most-before, 256*api.MiB)

	leave()
	resume()
	assert.Equal(t, api.Exit{}, pager.wait())
	assert.Equal(t, blocks*len(block()), output.total)
}
