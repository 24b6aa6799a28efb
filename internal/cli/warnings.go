package cli

import (
	"context"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// warningsDelay spares a short job the request for its warnings, which come with its end.
const warningsDelay = 200 * time.Millisecond

// warned has those that were printed. The answer to a spawn may have some that come again later.
var warned sync.Map

func warnOfStart(sandbox api.Sandbox) {
	for _, warning := range sandbox.Warnings {
		if _, before := warned.LoadOrStore(warning, true); !before {
			warn("%s", warning)
		}
	}
}

// watchWarnings prints those of a job's start once: soon after it, or when finish gets the ended job.
// Before a terminal is taken over, it waits for them.
func watchWarnings(ctx context.Context, server *client.Client, id string, hasTerminal bool) (finish func(api.Sandbox)) {
	var once sync.Once
	show := func(sandbox api.Sandbox) { once.Do(func() { warnOfStart(sandbox) }) }
	ask := func() {
		if sandbox, err := server.WaitRunning(ctx, id); err == nil {
			show(sandbox)
		}
	}
	if hasTerminal {
		ask()
		return show
	}
	timer := time.AfterFunc(warningsDelay, ask)
	return func(ended api.Sandbox) {
		timer.Stop()
		show(ended)
	}
}
