package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// A harm lasts until ctx ends, and is then undone.
type harm func(ctx context.Context, p *process) error

const kill, freeze, cut, duplicate, fill, drain, double = "kill", "freeze", "cut", "duplicate", "fill", "drain", "double"

var harms = map[string]harm{
	kill: func(ctx context.Context, p *process) error {
		defer func() { <-ctx.Done() }()
		return p.end(syscall.SIGKILL)
	},
	freeze: func(ctx context.Context, p *process) error {
		err := p.running.Signal(syscall.SIGSTOP)
		<-ctx.Done()
		return errors.Join(err, p.running.Signal(syscall.SIGCONT))
	},
	// A NATS server loses its peers and keeps its clients, which is the harder case for them.
	cut: func(ctx context.Context, p *process) error {
		for _, l := range p.links {
			l.cut.Store(true)
			defer l.mend()
		}
		<-ctx.Done()
		return nil
	},
	duplicate: func(ctx context.Context, p *process) error {
		p.links[0].echo.Store(true)
		defer p.links[0].echo.Store(false)
		<-ctx.Done()
		return nil
	},
	fill: func(ctx context.Context, p *process) error {
		err := p.disk.keepFull(ctx)
		if p.service == natsService {
			// NATS gives up its streams on a full disk, until it is restarted.
			killErr := p.end(syscall.SIGKILL)
			return cmp.Or(err, killErr)
		}
		return err
	},
	double: func(ctx context.Context, p *process) error { return p.double(context.WithoutCancel(ctx)) },
	// This is no failure, but it has the rollout service move sandboxes among the failures.
	drain: func(ctx context.Context, p *process) error {
		set := func(undo bool) error {
			return eventually(func() error { return p.drain(context.WithoutCancel(ctx), undo) })
		}
		err := set(false)
		<-ctx.Done()
		return errors.Join(err, set(true))
	},
}

type fault struct {
	kind   string
	target *process
	lasts  time.Duration
}

func (p *process) suffers(kind string) bool {
	switch kind {
	case duplicate:
		return len(p.links) == 1
	case fill:
		return p.disk != nil
	case drain, double:
		return p.drain != nil
	case cut:
		return len(p.links) > 0
	}
	return p.command != nil
}

// plan draws faults from shuffled decks that have each kind for each process. The first kill one of each
// service and do each other harm, so that a short run has them all.
func (c *cluster) plan(random *rand.Rand, count int) []fault {
	targets := append([]*process{{name: "blobs", service: "blobs", disk: c.blobs}, {name: "upstream", service: "upstream", links: []*link{c.upstream}}}, c.processes...)
	var planned, rest []fault
	for seen := map[string]bool{}; len(planned)+len(rest) < count; {
		var deck []fault
		for _, target := range targets {
			for _, kind := range []string{kill, freeze, cut, duplicate, fill, drain, double} {
				if !target.suffers(kind) {
					continue
				}
				if deck = append(deck, fault{kind: kind, target: target}); target.service == natsService {
					deck = append(deck, deck[len(deck)-1])
				}
			}
		}
		random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		for _, next := range deck {
			sort := next.kind + fmt.Sprint(next.target.service == natsService)
			if next.kind == kill {
				sort += next.target.service
			}
			next.lasts = 300*time.Millisecond + time.Duration(random.Int64N(int64(3*time.Second)))
			if !seen[sort] {
				seen[sort], planned = true, append(planned, next)
				continue
			}
			// A node is lost once in each way. Some faults outlast an election, and the time after which a node is silent.
			if lost := "lost by " + next.kind; next.target.service == driverService && !seen[lost] && slices.Contains([]string{kill, freeze, cut}, next.kind) {
				seen[lost], next.lasts = true, 50*time.Second
			} else if random.IntN(5) == 0 {
				next.lasts = 12 * time.Second
			}
			rest = append(rest, next)
		}
	}
	return slices.Concat(planned, rest)[:count]
}

// inflict spreads the faults over the load, of which progress says how much is done. Up to three
// services suffer at once, and beside them one NATS server, since a cluster of three can spare no more.
func (c *cluster) inflict(ctx context.Context, planned []fault, progress func() float64) error {
	services, servers := make(chan fault), make(chan fault, len(planned))
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for _, lane := range []chan fault{servers, services, services, services} {
		group.Go(func() error {
			for next := range lane {
				next.target.faulted.Lock()
				c.t.Logf("%5.1f s: %s %s for %.1f s", time.Since(began).Seconds(), next.kind, next.target.name, next.lasts.Seconds())
				err := next.cause(ctx)
				if next.target.faulted.Unlock(); err != nil {
					return fmt.Errorf("%s %s: %w", next.kind, next.target.name, err)
				}
			}
			return nil
		})
	}
	for index, next := range planned {
		// A load that is stuck is for the checker to find, and must not hold up the faults.
		for waited := 0; progress() < float64(index)/float64(len(planned)) && waited < 100 && ctx.Err() == nil; waited++ {
			time.Sleep(100 * time.Millisecond)
		}
		lane := services
		if next.target.service == natsService {
			lane = servers
		}
		select {
		case lane <- next:
		case <-ctx.Done():
		}
	}
	close(services)
	close(servers)
	return group.Wait()
}

func (f fault) cause(ctx context.Context) error {
	if f.target.command != nil && f.target.hasExited() {
		return errors.New("it had exited by itself")
	}
	lasting, cancel := context.WithTimeout(ctx, f.lasts)
	defer cancel()
	if err := harms[f.kind](lasting, f.target); err != nil || f.target.command == nil {
		return err
	}
	return f.target.serve()
}
