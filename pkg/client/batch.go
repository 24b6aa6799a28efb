package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
)

// BatchOptions are about the requests rather than the tasks.
type BatchOptions struct {
	// Key makes a repeat within 24 hours submit only the tasks that are missing.
	Key string
	// Submitted, if set, gets the children so far after each request.
	Submitted func(children []api.Sandbox)
	// QueueFull, if set, is called each time that the rest must wait for room in the team's queue.
	QueueFull func()
}

// TaskError is why a task cannot be submitted.
type TaskError struct {
	Index int
	Err   error
}

func (e *TaskError) Error() string { return fmt.Sprintf("task %d: %v", e.Index, e.Err) }
func (e *TaskError) Unwrap() error { return e.Err }

// ForkEach queues a job for each of up to api.MaxTasks request.Tasks, all from one snapshot of the sandbox, and
// returns them in that order. It sends nothing if a task is bad, and the error is then a *TaskError.
//
// Once the first tasks are in, the end of ctx stops it only while the team's queue is full. With an error it
// returns the children that it has made.
func (c *Client) ForkEach(ctx context.Context, id string, request api.Fork, options BatchOptions) (children []api.Sandbox, err error) {
	tasks, key := request.Tasks, cmp.Or(options.Key, rand.Text())
	request.TaskCount = len(tasks)
	sizes, room, err := measureTasks(request, tasks)
	if err != nil {
		return nil, err
	}
	parent, err := c.WaitRunning(ctx, id)
	if err != nil {
		return nil, err
	}
	pause := backoff.New(100*time.Millisecond, 5*time.Second)
	for most := api.MaxForks; len(children) < len(tasks); {
		first := len(children)
		request.FirstIndex, request.Tasks = first, tasks[first:first+countFitting(sizes[first:], most, room)]
		// The server knows a later request again by its first index. A key would make it repeat a refusal.
		part := ForkOptions{NoWait: true}
		if first == 0 {
			part.Key = fmt.Sprint(key, "/", most)
		}
		switch made, err := c.sendFork(context.WithoutCancel(ctx), parent.ID, request, part); {
		case api.HasCode(err, api.CodeTooLarge) && len(request.Tasks) > 1:
			most = len(request.Tasks) / 2
		case api.HasCode(err, api.CodeExhausted) && api.AsError(err).Field == api.QueueField:
			if options.QueueFull != nil {
				options.QueueFull()
			}
			if err := pause.Wait(ctx); err != nil {
				return children, err
			}
		case err != nil:
			return children, err
		default:
			children, request.Snapshot = append(children, made...), made[0].From
			if options.Submitted != nil {
				options.Submitted(children)
			}
		}
	}
	return children, nil
}

// measureTasks checks the tasks, and returns what each takes as JSON and how much of that one request has room for.
func measureTasks(request api.Fork, tasks []string) (sizes []int, room int, err error) {
	const envelope = 4 * api.KiB
	request.Tasks = nil
	rest, err := api.Marshal(request)
	if err != nil {
		return nil, 0, err
	}
	room = int(api.MaxRequestSize-envelope) - len(rest)
	for index, task := range tasks {
		encoded, _ := api.Marshal(task)
		sizes = append(sizes, len(encoded)+len(","))
		err := api.ValidateTask(task)
		if err == nil && sizes[index] > room {
			err = api.FieldErrorf(api.CodeTooLarge, "tasks", "with the command and the variables, a task takes more than the %s of a request", api.MaxRequestSize)
		}
		if err != nil {
			return nil, 0, &TaskError{index, err}
		}
	}
	request.Tasks = append([]string{}, tasks[:min(len(tasks), 1)]...)
	return sizes, room, request.Validate()
}

func countFitting(sizes []int, most, room int) (count int) {
	for ; count < min(most, len(sizes)) && sizes[count] <= room; count++ {
		room -= sizes[count]
	}
	return count
}

// Retry queues the next attempt of a fork whose job has failed, and returns that.
func (c *Client) Retry(ctx context.Context, id string, request api.Retry) (api.Sandbox, error) {
	return change[api.Sandbox](ctx, c, call{method: http.MethodPost, path: sandboxPath(id, "retry"), json: request})
}

// Count says how far the sandboxes with a selector's team and labels are. It counts each task's latest attempt.
func (c *Client) Count(ctx context.Context, selector api.Selector) (api.Counts, error) {
	return fetch[api.Counts](ctx, c, call{method: http.MethodGet, path: "/v1/counts", query: url.Values{"team": {selector.Team}, "label": selector.Labels}})
}
