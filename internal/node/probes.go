package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

// A guest has hung when it has left so many pings in a row unanswered.
const (
	pingInterval = 10 * time.Second
	pingMisses   = 3
)

// untilNextPing ends on a grid, so that a node with a thousand idle guests wakes for twenty pings at a
// time. Waking costs more than a ping does.
func untilNextPing(now time.Time) time.Duration {
	const grid = 200 * time.Millisecond
	return now.Add(pingInterval).Truncate(grid).Sub(now)
}

// every calls check, at that distance from its last return, with a guest that is meant to be answering.
func (s *sandbox) every(ctx context.Context, interval time.Duration, check func(*guestclient.Client) (next time.Duration)) {
	timer := time.NewTimer(interval)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		next := interval
		if guest := s.activeGuest(); guest != nil {
			next = check(guest)
		}
		timer.Reset(next)
	}
}

// activeGuest is nil while the sandbox is frozen or is ending.
func (s *sandbox) activeGuest() *guestclient.Client {
	if s.freezer.mayBeFrozen() || !s.guest.takesCalls() {
		return nil
	}
	if guest := s.guest.current(); isConnected(guest) {
		return guest
	}
	return nil
}

// watchGuest kills a guest that has hung, which the sandbox's own goroutine then finds lost.
func (s *sandbox) watchGuest(ctx context.Context) {
	if s.node.backend.runsVMs() && s.needsCompanion() {
		// Its VM stands still for as long as a companion takes to copy its disk.
		return
	}
	misses := 0
	s.every(ctx, pingInterval, func(guest *guestclient.Client) time.Duration {
		bounded, cancel := context.WithTimeout(ctx, pingInterval)
		defer cancel()
		if err := guest.Ping(bounded); !errors.Is(err, context.DeadlineExceeded) || s.activeGuest() != guest {
			misses = 0
			return untilNextPing(time.Now())
		}
		if misses++; misses < pingMisses {
			return 0
		}
		s.guest.hung.Store(true)
		killing, cancel := context.WithTimeout(ctx, redialWindow)
		defer cancel()
		if err := s.node.backend.driver.Kill(killing, s.record.get().Instance); err != nil {
			s.logger().Error("a guest that hangs was not ended", "error", err)
		}
		_ = guest.Close()
		return pingInterval
	})
}

// watchProbes reports each change of what the request's probes find.
func (s *sandbox) watchProbes(ctx context.Context) {
	upkeep := &s.Request.Upkeep
	interval, allowed := time.Duration(cmp.Or(upkeep.ProbeInterval, api.DefaultProbeInterval)), cmp.Or(upkeep.ProbeMisses, api.DefaultProbeMisses)
	var reported api.Condition
	began, misses := time.Now(), 0
	s.every(ctx, interval, func(guest *guestclient.Client) time.Duration {
		report, found := control.ProbeReport{Ref: s.Ref}, api.Healthy
		switch err := s.probe(ctx, guest, upkeep); {
		case err == nil:
			misses = 0
		case s.activeGuest() != guest || (reported == "" && time.Since(began) < time.Duration(upkeep.ProbeDelay)):
			return interval
		default:
			if misses++; misses < allowed {
				return interval
			}
			report.Failure, found = s.secrets.redact(fmt.Sprintf("%.500s", err)), api.Unhealthy
		}
		// The scheduler takes no note of a report that crosses a pause, so a bad one is repeated.
		if (found != reported || (misses > 0 && misses%(10*allowed) == 0)) && s.node.journal.observe(ctx, control.ObservedProbe.New(s.observationMeta(), report)) == nil {
			reported = found
		}
		return interval
	})
}

func (s *sandbox) probe(ctx context.Context, guest *guestclient.Client, upkeep *api.Upkeep) error {
	timeout := cmp.Or(upkeep.ProbeTimeout, api.DefaultProbeTimeout)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(timeout))
	defer cancel()
	describe := func(what string, err error) error {
		if err != nil && ctx.Err() != nil {
			return fmt.Errorf("%s: no answer within %s", what, timeout)
		} else if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		return nil
	}
	if len(upkeep.ProbeExec) > 0 {
		command := api.Exec{ID: "probe-" + strings.ToLower(rand.Text()[:10]), Command: upkeep.ProbeExec, Timeout: timeout}
		if err := s.probeCommand(ctx, guest, command); err != nil {
			return describe("probe_exec", err)
		}
	}
	if upkeep.ProbeTCP != 0 {
		conn, err := guest.DialPort(ctx, uint16(upkeep.ProbeTCP))
		if err != nil {
			return describe("probe_tcp", err)
		}
		_ = conn.Close()
	}
	if port, path := upkeep.HTTPProbe(); port != 0 {
		return describe("probe_http", probeURL(ctx, guest, port, path))
	}
	return nil
}

func (s *sandbox) probeCommand(ctx context.Context, guest *guestclient.Client, command api.Exec) error {
	if err := s.node.storage.floor.checkWrite(s.spec); err != nil {
		return err
	}
	var output *guestclient.Output
	if err := s.freezer.startCommand(func() (err error) {
		output, err = guest.Exec(ctx, s.record.get().inWorkdir(command))
		return err
	}); err != nil {
		return err
	}
	defer output.Close()
	for {
		switch _, _, err := output.Next(); {
		case errors.Is(err, io.EOF) && output.Exit().Code == 0:
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("exit code %d", output.Exit().Code)
		case err != nil:
			return err
		}
	}
}

func probeURL(ctx context.Context, guest *guestclient.Client, port uint16, path string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprint("http://localhost:", port, path), nil)
	if err != nil {
		return err
	}
	transport := &http.Transport{
		DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return guest.DialPort(ctx, port) },
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	if _ = response.Body.Close(); response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("status %d", response.StatusCode)
	}
	return nil
}
