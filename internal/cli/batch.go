package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// batchFlags say what fork --each and retry do once their tasks are queued.
type batchFlags struct{ noWait, asJSON bool }

// forkEach submits a batch and prints its label.
func forkEach(ctx context.Context, server *client.Client, parent, path, key string, request api.Fork, flags batchFlags) error {
	file, err := readTaskFile(ctx, path)
	if err != nil {
		return err
	}
	request.Tasks, key, server.KeepPace = file.tasks, cmp.Or(key, strings.ToLower(rand.Text()[:12])), true
	var label string
	var saidFull bool
	children, err := server.ForkEach(ctx, parent, request, client.BatchOptions{
		Key: key,
		Submitted: func(children []api.Sandbox) {
			if label == "" {
				if label = api.BatchLabel + "=" + children[0].Labels[api.BatchLabel]; !flags.asJSON {
					fmt.Println(label)
				}
			}
		},
		QueueFull: func() {
			if !saidFull {
				warn("the team's queue is full, so tasks are submitted as others start; keep this running, or later repeat it with --key %s", shellWords(key))
			}
			saidFull = true
		},
	})
	if bad, ok := errors.AsType[*client.TaskError](err); ok {
		return file.faultAt(bad.Index, bad.Err)
	} else if err != nil {
		// A request that got no answer may yet take effect.
		if len(children) > 0 || api.HasCode(err, api.CodeTimeout) {
			warn("only %d of %d tasks are submitted; the same command with --key %s submits the rest", len(children), len(file.tasks), shellWords(key))
		}
		return err
	}
	// The parent itself may hold the last of the quota.
	if children[0].Reason == api.ReasonNoQuota {
		sayIfQueued(children[0])
	}
	return flags.follow(ctx, server, children, api.Selector{Labels: []string{label}})
}

// follow shows the progress of queued tasks until they end. They need nothing more of this process.
func (f batchFlags) follow(ctx context.Context, server *client.Client, tasks []api.Sandbox, selector api.Selector) (err error) {
	selection := selectorWords(selector)
	if !f.noWait {
		stop := showProgress(ctx, server, selector, true)
		err = awaitEach(ctx, server, tasks, false)
		if stop(); err != nil {
			warn("the tasks go on; `godel wait %s` waits for them, and `godel rm %[1]s` stops them", cmp.Or(selection, "ID"))
			return err
		}
	}
	if f.asJSON {
		err = printResults(tasks, nil)
	}
	if f.noWait || err != nil {
		return err
	}
	var counts api.Counts
	for _, task := range tasks {
		counts.Add(&task)
	}
	if counts.Failed == 0 {
		warn("%d succeeded", counts.Succeeded)
		return nil
	}
	return fmt.Errorf("%d succeeded and %d failed; `%s` lists those, and `godel retry %s` runs them again",
		counts.Succeeded, counts.Failed, strings.TrimSpace("godel ls --failed "+selection), cmp.Or(selection, "ID"))
}

// logInterval is the time between lines of progress where there is no terminal to redraw.
const logInterval = 10 * time.Second

// showProgress counts the selected sandboxes on stderr until stop. It needs a terminal, unless always is set.
func showProgress(ctx context.Context, server *client.Client, selector api.Selector, always bool) (stop func()) {
	redraws, interval := isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb", meterDelay
	if !selects(selector) || (!redraws && !always) {
		return func() {}
	} else if !redraws {
		interval = logInterval
	}
	ctx, cancel := context.WithCancel(ctx)
	var showing sync.WaitGroup
	showing.Go(func() {
		began := time.Now()
		atStart, _ := server.Count(ctx, selector)
		for ticks, shown := time.Tick(interval), atStart; ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			switch counts, err := server.Count(ctx, selector); {
			case err != nil:
			case redraws:
				fmt.Fprint(os.Stderr, eraseLine, countsLine(atStart, counts, time.Since(began)))
			case counts != shown:
				shown = counts
				warn("%s", countsLine(atStart, counts, time.Since(began)))
			}
		}
	})
	return func() {
		cancel()
		if showing.Wait(); redraws {
			fmt.Fprint(os.Stderr, eraseLine)
		}
	}
}

func countsLine(atStart, now api.Counts, elapsed time.Duration) string {
	done, left := now.Succeeded+now.Failed, now.Queued+now.Running
	line := fmt.Sprintf("%d/%d done, %d failed, %d running", done, done+left, now.Failed, now.Running)
	if gained := done - atStart.Succeeded - atStart.Failed; gained > 0 && now.Queued > 0 {
		line += fmt.Sprintf(", about %s left", (elapsed / time.Duration(gained) * time.Duration(left)).Round(time.Second))
	}
	return line
}
