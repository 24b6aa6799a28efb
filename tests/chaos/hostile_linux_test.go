package chaos

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// abuses are what the hostile team does. It has a member's rights and no caps.
var abuses = map[string]act{
	"endless file":       floods(api.Spawn{}, "cat /dev/zero >big"),
	"endless files":      floods(api.Spawn{}, `i=0; while :; do i=$((i+1)); : >/tmp/$i; done`),
	"endless output":     floods(api.Spawn{}, "cat /dev/zero"),
	"endless memory":     floods(api.Spawn{Resources: api.Resources{Memory: 64 * api.MiB}}, "tail /dev/zero"),
	"full volume":        (*host).fillVolume,
	"more than the host": (*host).askTooMuch,
	"idle limits":        (*host).holdIdleLimits,
	"slow saves":         (*host).saveSlowly,
	"unread answers":     (*host).leaveUnread,
	"large requests":     (*host).sendLargeRequests,
	"false spend":        (*host).reportFalsely,
}

func (h *host) hostile() *client.Client { return h.teams[hostileTeam].client }

// repeat makes a call until Godel is there to answer it, as a client with an idempotency key may.
func repeat[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for {
		result, err := call()
		if ctx.Err() != nil || (!api.HasCode(err, api.CodeUnavailable) && !api.HasCode(err, api.CodeTimeout)) {
			return result, err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func submit(ctx context.Context, as *client.Client, wanted api.Spawn) (api.Sandbox, error) {
	options := client.SpawnOptions{Key: rand.Text(), NoWait: true}
	return repeat(ctx, func() (api.Sandbox, error) {
		sandbox, err := as.Spawn(ctx, wanted, options)
		if sandbox.ID != "" {
			err = nil
		}
		return sandbox, err
	})
}

// remove is `godel rm -f` and then `godel rm --discard`, which must work whatever the sandbox has done.
func (h *host) remove(ctx context.Context, id string) error {
	for _, options := range []client.StopOptions{{Grace: new(api.Duration)}, {Discard: true}} {
		ended, err := repeat(ctx, func() (api.Sandbox, error) { return h.admin.Stop(ctx, id, options) })
		if err != nil && !ended.State.Ended() {
			return fmt.Errorf("removing %s: %w", id, err)
		}
	}
	return nil
}

// holding asks for sandboxes as the hostile team, uses those that it gets, and has the operator remove them.
func (h *host) holding(ctx context.Context, count int, wanted api.Spawn, use func(ids []string) error) error {
	var ids []string
	for range count {
		if sandbox, err := submit(ctx, h.hostile(), wanted); err == nil {
			ids = append(ids, sandbox.ID)
		}
	}
	var group errgroup.Group
	var err error
	if len(ids) > 0 {
		err = use(ids)
	}
	for _, id := range ids {
		group.Go(func() error { return h.remove(ctx, id) })
	}
	return errors.Join(err, group.Wait())
}

// during lets the quiet team finish a job that it begins from now on, which shows that it is not shut out.
func (h *host) during(ctx context.Context) func([]string) error {
	return func([]string) error { return h.quietJob(ctx, "beside-"+rand.Text()) }
}

// floods is a job that only Godel ends.
func floods(wanted api.Spawn, script string) act {
	wanted.Command = []string{"sh", "-c", script}
	return func(h *host, ctx context.Context, _ *mathrand.Rand) error {
		return h.holding(ctx, 1, wanted, func(ids []string) error {
			if _, err := repeat(ctx, func() (api.Sandbox, error) { return h.admin.WaitSaved(ctx, ids[0]) }); ctx.Err() != nil {
				return fmt.Errorf("%s was not stopped: %w", ids[0], err)
			}
			return nil
		})
	}
}

func (h *host) fillVolume(ctx context.Context, random *mathrand.Rand) error {
	name := strings.ToLower(rand.Text())
	if _, err := repeat(ctx, func() (api.Volume, error) { return h.hostile().CreateVolume(ctx, "", api.NewVolume{Name: name}) }); err != nil {
		return nil //nolint:nilerr // Godel may refuse this team anything.
	}
	flooded := floods(api.Spawn{Volume: []string{name + ":/volume"}}, "cat /dev/zero >/volume/big")(h, ctx, random)
	_, err := repeat(ctx, func() (any, error) { return nil, h.admin.RemoveVolume(ctx, hostileTeam, name) })
	if api.HasCode(err, api.CodeNotFound) {
		err = nil
	}
	return errors.Join(flooded, err)
}

func (h *host) askTooMuch(ctx context.Context, random *mathrand.Rand) error {
	limits := []api.Resources{{CPU: api.CPU(512*runtime.NumCPU()) * api.Core}, {Memory: 64 * api.TiB}, {Disk: 100 * api.TiB}}[random.IntN(3)]
	return h.holding(ctx, 1, api.Spawn{Resources: limits}, func([]string) error { return fmt.Errorf("a sandbox with %+v was admitted", limits) })
}

func (h *host) holdIdleLimits(ctx context.Context, _ *mathrand.Rand) error {
	health, err := repeat(ctx, func() (api.Health, error) { return h.admin.Health(ctx) })
	if err != nil {
		return err
	}
	node := health.Nodes[0]
	largest := api.Resources{CPU: node.Capabilities.Largest.CPU, Memory: node.Capabilities.Largest.Memory}
	return h.holding(ctx, int(node.Capacity.Memory/largest.Memory)+1, api.Spawn{Resources: largest, Ephemeral: true}, h.during(ctx))
}

func (h *host) saveSlowly(ctx context.Context, _ *mathrand.Rand) error {
	const script = `echo 'f filter=slow' >.gitattributes; git config filter.slow.clean 'sleep 3; cat'; echo x >f`
	return h.holding(ctx, 8*runtime.NumCPU(), api.Spawn{Repo: h.repo, Command: []string{"sh", "-c", script}}, h.during(ctx))
}

func (h *host) leaveUnread(ctx context.Context, _ *mathrand.Rand) error {
	const body = `{"command":["sh","-c","head -c 9M /dev/zero; head -c 9M /dev/zero >&2"]}`
	return h.holding(ctx, 1, api.Spawn{Ephemeral: true}, func(ids []string) error {
		address := strings.TrimPrefix(h.admin.URL, "http://")
		for _, route := range slices.Repeat([]string{"exec", "processes"}, 10) {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				break
			}
			defer conn.Close()
			fmt.Fprintf(conn, "POST /v1/sandboxes/%s/%s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
				ids[0], route, address, h.hostile().Token, len(body), body)
		}
		return h.during(ctx)(ids)
	})
}

func (h *host) sendLargeRequests(ctx context.Context, _ *mathrand.Rand) error {
	prompt := strings.Repeat(rand.Text(), 4000)
	return h.holding(ctx, 4, api.Spawn{Command: []string{"true", prompt}, Env: map[string]string{"PROMPT": prompt}, Ephemeral: true}, h.during(ctx))
}

// reportFalsely has an agent with a budget of $1 report more than the whole organisation's.
func (h *host) reportFalsely(ctx context.Context, _ *mathrand.Rand) error {
	token, err := h.hostile().CreateToken(ctx, api.NewToken{Agent: strings.ToLower(rand.Text()), Caps: api.Caps{Budget: api.Dollar}})
	if err == nil {
		agent := client.New(h.admin.URL, token.Secret)
		defer agent.Close()
		_ = agent.ReportSpend(ctx, api.Spend{Item: "tokens", Quantity: 1, Cost: 12_000 * api.Dollar}, client.SpendOptions{})
	}
	return h.during(ctx)(nil)
}
