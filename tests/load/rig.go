package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/vmtest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/tests/setup"
)

// rig is one stack with its teams, in a temporary folder, and what has been measured on it.
type rig struct {
	options
	report
	began     time.Time
	dir, repo string
	home      home.Home
	// probes is the address of godeld's metrics.
	probes  string
	admin   *client.Client
	members []*client.Client
	// others are this process's descendants from before the stack, and bare is the stack before any load.
	others map[int]process
	bare   holdings
	// past counts the sandboxes that the load-test driver has held.
	past int
}

func (r *rig) progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%4.0f s  %s\n", time.Since(r.began).Seconds(), fmt.Sprintf(format, args...))
}

func (r *rig) setUp(ctx context.Context) (err error) {
	r.began, r.others = time.Now(), descendants()
	if err := adoptOrphans(); err != nil {
		return err
	}
	// Unlike /tmp, this is on a disk everywhere, so that synced writes cost what they do in use.
	if r.dir, err = os.MkdirTemp("/var/tmp", "godel-load-"); err != nil {
		return err
	}
	r.repo = filepath.Join(r.dir, "repo")
	files, err := setup.Repo(ctx, r.repo, "src/net")
	if err != nil {
		return err
	}
	// Copies share their pages with no other stack, which would take a part of the PSS.
	if _, err := setup.Output(setup.Shell(ctx, `cp "$1/godel" "$1/godeld" "$1/godel-guest" "$2"`, r.bin, r.dir)); err != nil {
		return err
	}
	if r.probes, err = freeAddress(); err != nil {
		return err
	}
	r.home = home.Home(filepath.Join(r.dir, "home"))
	if err := r.up(ctx); err != nil {
		return err
	}
	running, _ := r.home.Stack()
	r.admin = impatient(running.URL, running.Token)
	if err := r.makeTeams(ctx); err != nil {
		return err
	}
	r.note("The %s backend, %d teams, %d CPUs, uid %d, a repository of %d files.", r.backend, r.teams, runtime.NumCPU(), os.Geteuid(), files)
	r.bare, err = r.holdingsAtRest(ctx)
	return err
}

func freeAddress() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	return listener.Addr().String(), listener.Close()
}

// impatient repeats no call, so that every failure shows.
func impatient(url, token string) *client.Client {
	made := client.New(url, token)
	made.Patience = 0
	return made
}

func (r *rig) godel(ctx context.Context, args ...string) error {
	command := exec.CommandContext(ctx, filepath.Join(r.dir, "godel"), args...)
	isSetting := func(variable string) bool { return strings.HasPrefix(variable, "GODEL_") }
	command.Env = append(slices.DeleteFunc(os.Environ(), isSetting), "GODEL_HOME="+string(r.home))
	_, err := setup.Output(command)
	return err
}

func (r *rig) up(ctx context.Context) error {
	args := []string{"up", "--", "--probe-listen", r.probes}
	if r.backend == "microvm" {
		if !vmtest.Available() {
			return errors.New(vmtest.Remedy)
		}
		args = append(args, "--vm-kernel", vmtest.Kernel, "--vm-monitor", vmtest.Monitor, "--vm-exclude", strings.Join(vmtest.Exclude(), ","))
	}
	return r.godel(ctx, append(args, r.daemonFlags...)...)
}

// makeTeams gives each a quota and a budget, so that those are checked, and has each use the repository once.
func (r *rig) makeTeams(ctx context.Context) error {
	for index := range r.teams {
		name := fmt.Sprint("team-", index)
		team := api.Team{
			Name: name, RepoRoots: []string{r.repo}, Backends: []string{r.backend, hollowBackend},
			Caps: api.Caps{MaxSandboxes: r.sandboxes + r.burst + r.controlled, Budget: 1_000_000 * api.Dollar},
		}
		if _, err := r.admin.Apply(ctx, api.Config{Backends: []string{hollowBackend}, Teams: []api.Team{team}}); err != nil {
			return err
		}
		token, err := r.admin.CreateToken(ctx, api.NewToken{Team: name, User: "load"})
		if err != nil {
			return err
		}
		r.members = append(r.members, impatient(r.admin.URL, token.Secret))
	}
	return each(ctx, r.teams, runtime.NumCPU(), func(ctx context.Context, index int) error {
		first, err := r.spawn(ctx, index)
		if err != nil {
			return err
		}
		// A team's first snapshot of a commit also stores the checkout.
		return first.stop(ctx, client.StopOptions{})
	})
}

// hangUp closes the clients' idle connections.
func (r *rig) hangUp() {
	for _, member := range append(r.members, r.admin) {
		member.Close()
	}
}

func (r *rig) tearDown() (err error) {
	if r.home != "" {
		r.progress("down")
		err = r.godel(context.Background(), "down", "--grace", "0")
		err = errors.Join(err, r.clearLeftovers())
	}
	return errors.Join(err, os.RemoveAll(r.dir))
}

// each does work for the indexes below count, so many at once, until one fails.
func each(ctx context.Context, count, atOnce int, work func(context.Context, int) error) error {
	group, working := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for index := 0; index < count && working.Err() == nil; index++ {
		group.Go(func() error { return work(working, index) })
	}
	return errors.Join(group.Wait(), ctx.Err())
}

// poll returns once a condition is met.
func poll(ctx context.Context, interval time.Duration, condition func() (bool, error)) error {
	for {
		if met, err := condition(); met || err != nil {
			return err
		}
		if err := rest(ctx, interval); err != nil {
			return err
		}
	}
}

func rest(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
