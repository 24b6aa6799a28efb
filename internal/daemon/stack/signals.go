package stack

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// NotifyContext ends at the first SIGINT or SIGTERM. A second one ends the process at once.
func NotifyContext() (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	// Under nohup, sandboxes would inherit the ignored signal. One that is caught starts afresh in a child.
	if signal.Ignored(syscall.SIGHUP) {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP)
	}
	return ctx, stop
}
