package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func selectorFlags(command *cobra.Command) *api.Selector {
	var selector api.Selector
	command.Flags().StringVar(&selector.Team, "team", "", "select this team's sandboxes")
	command.Flags().StringArrayVarP(&selector.Labels, "label", "l", nil, "select by `KEY[=VALUE]`; all must match")
	return &selector
}

func selects(selector api.Selector) bool { return selector.Team != "" || len(selector.Labels) > 0 }

// selectorWords writes a selector as flags.
func selectorWords(selector api.Selector) string {
	var words []string
	if selector.Team != "" {
		words = append(words, "--team", selector.Team)
	}
	for _, label := range selector.Labels {
		words = append(words, "--label", label)
	}
	return shellWords(words...)
}

// checkMatches refuses a selector that no sandbox matches, live or ended, since it most likely has a slip in it.
func checkMatches(ctx context.Context, server *client.Client, selector api.Selector) error {
	counts, err := server.Count(ctx, selector)
	if err == nil && counts == (api.Counts{}) {
		err = fmt.Errorf("no sandbox matches %s; `godel ls -a` lists them", selectorWords(selector))
	}
	return err
}

// chooseSandboxes returns the sandboxes that the selector picks, with each task's latest attempt. Of those
// that are given by id or name instead it has only that, as their ID.
func chooseSandboxes(ctx context.Context, server *client.Client, refs []string, selector api.Selector) (sandboxes []api.Sandbox, err error) {
	if selects(selector) == (len(refs) > 0) {
		return nil, errors.New("name sandboxes either by id, or with --label or --team")
	}
	for _, ref := range refs {
		sandboxes = append(sandboxes, api.Sandbox{ID: ref})
	}
	if len(refs) > 0 {
		return sandboxes, nil
	}
	selector.Latest, server.KeepPace = true, true
	if sandboxes, err = server.List(ctx, selector); err == nil && len(sandboxes) == 0 {
		err = checkMatches(ctx, server, selector)
	}
	return sandboxes, err
}

// choose is chooseSandboxes for ids. With states it picks only those in one of them, and needs a live sandbox to match.
func choose(ctx context.Context, server *client.Client, refs []string, selector api.Selector, states ...api.State) ([]string, error) {
	sandboxes, err := chooseSandboxes(ctx, server, refs, selector)
	if len(refs) == 0 && len(states) > 0 {
		if err == nil && len(sandboxes) == 0 {
			err = fmt.Errorf("no live sandbox matches %s; `godel ls -a %[1]s` lists those that have ended", selectorWords(selector))
		}
		sandboxes = slices.DeleteFunc(sandboxes, func(sandbox api.Sandbox) bool { return !slices.Contains(states, sandbox.State) })
	}
	return idsOf(sandboxes), err
}

func idsOf(sandboxes []api.Sandbox) (ids []string) {
	for _, sandbox := range sandboxes {
		ids = append(ids, sandbox.ID)
	}
	return ids
}

// shortName is a fork's index, or else the sandbox's name or its id.
func shortName(sandbox api.Sandbox) string {
	return cmp.Or(indexText(sandbox), sandbox.Name, sandbox.ID)
}

func shortNamesDiffer(sandboxes []api.Sandbox) bool {
	taken := map[string]bool{}
	for _, sandbox := range sandboxes {
		taken[shortName(sandbox)] = true
	}
	return len(taken) == len(sandboxes)
}

func indexText(sandbox api.Sandbox) string {
	if sandbox.ForkIndex == nil {
		return ""
	}
	return strconv.Itoa(*sandbox.ForkIndex)
}

// inParallel calls ask for each item, a few at a time.
func inParallel[T any](items []T, ask func(index int, item T)) { inParallelUpTo(16, items, ask) }

func inParallelUpTo[T any](most int, items []T, ask func(index int, item T)) {
	var asking sync.WaitGroup
	turns := make(chan struct{}, most)
	for index, item := range items {
		turns <- struct{}{}
		asking.Go(func() {
			defer func() { <-turns }()
			ask(index, item)
		})
	}
	asking.Wait()
}

// joinDistinct says once what refuses many in the same words, such as a spent budget, and cuts a long list short.
func joinDistinct(errs []error) error {
	const most = 20
	errs = slices.DeleteFunc(errs, func(err error) bool { return err == nil })
	if errs = slices.CompactFunc(errs, func(a, b error) bool { return a.Error() == b.Error() }); len(errs) > most {
		errs = append(errs[:most], fmt.Errorf("and %d more", len(errs)-most))
	}
	return errors.Join(errs...)
}
