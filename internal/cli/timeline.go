package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func timelineCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "timeline ID", Short: "Tell one sandbox's story",
		Long: "Print who did what to a sandbox and in it, in the order of time. With --json each line is a CloudEvent.",
		Args: argCount(1, 1), ValidArgsFunction: completeSandboxes(1, true),
	}
	since := command.Flags().String("since", "", "look no further back than this `time`, day or duration ago")
	asJSON := jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		facts, err := factsOf(ctx, server, args[0], *since)
		if err != nil {
			return err
		}
		if !*asJSON {
			return printList(facts, false, []string{"TIME", "ACTOR", "WHAT", "DETAILS"}, func(fact api.Event) []string {
				name := strings.TrimSuffix(strings.TrimPrefix(fact.Type, "dev.godel."), ".v1")
				return []string{fact.Time.Local().Format("2006-01-02 15:04:05.000"), fact.Actor, name, describeFact(name, fact)}
			})
		}
		for _, fact := range facts {
			line, err := api.Marshal(fact)
			if err != nil {
				return err
			}
			if _, err := fmt.Printf("%s\n", line); err != nil {
				return err
			}
		}
		return nil
	})
	return command
}

func factsOf(ctx context.Context, server *client.Client, id, since string) (facts []api.Event, err error) {
	// One that ended long ago is only in the log, all of which must then be read.
	sandbox, err := server.Get(ctx, id)
	if err != nil && !api.HasCode(err, api.CodeNotFound) {
		return nil, err
	}
	if known := err == nil; known && since == "" {
		since = sandbox.CreatedAt.Add(-time.Hour).Format(time.RFC3339)
	}
	err = server.Events(ctx, client.EventOptions{Sandbox: cmp.Or(sandbox.ID, id), Since: since}, func(fact api.Event) error {
		facts = append(facts, fact)
		return nil
	})
	if err == nil && len(facts) == 0 {
		err = fmt.Errorf("the log has nothing about a sandbox %.80q; `godel ls -a` lists them", id)
	}
	// Facts from a spool reach the log a moment late.
	slices.SortStableFunc(facts, func(a, b api.Event) int { return a.Time.Compare(b.Time) })
	return facts, err
}

// timelineFields has the fields of any fact that are worth telling.
type timelineFields struct {
	api.Call
	Name, As, Reason, Message, Node, Backend, Repo, Process, From string
	Version, Generation                                           int
	Command                                                       []string
	ExitCode                                                      *int `json:"exit_code"`
	Decisions                                                     []api.NetworkDecision
}

func describeFact(name string, fact api.Event) string {
	var data timelineFields
	// A field of another type in some fact leaves the rest read.
	_ = json.Unmarshal(fact.Data, &data)
	var parts []string
	add := func(when bool, format string, args ...any) {
		if when {
			parts = append(parts, fmt.Sprintf(format, args...))
		}
	}
	queued := name == "sandbox.queued"
	add(len(data.Command) > 0 && (queued || strings.HasPrefix(name, "exec.")), "%s", shorten(shellWords(data.Command...), 200))
	add(queued && data.Repo != "", "repository %s", data.Repo)
	add(queued && data.From != "", "from %s", data.From)
	add(queued && data.Generation > 1, "generation %d", data.Generation)
	add(name == "sandbox.starting", "%s on node %s", data.Backend, data.Node)
	add(name == "fallback.taken", "%s to %s", data.From, data.To)
	add(name == "secret.used", "%s version %d as %s", data.Name, data.Version, data.As)
	if data.Route != "" {
		route := cmp.Or(strings.TrimPrefix(data.Route, path.Join("/v1/sandboxes", fact.Subject)+"/"), data.Route)
		add(true, "%s", strings.Join(strings.Fields(data.Method+" "+route+" "+data.Path+" "+data.To), " "))
		add(name == "file.read", "%d bytes", data.BytesOut)
		add(name == "file.written", "%d bytes", data.BytesIn)
	}
	for _, decision := range data.Decisions {
		verdict := "allowed"
		if !decision.Allowed {
			verdict = "refused"
		}
		target := cmp.Or(decision.Host, "other hosts")
		if decision.Port != 0 {
			target = fmt.Sprint(target, ":", decision.Port)
		}
		add(true, "%s %s ×%d", verdict, target, decision.Count)
		add(decision.Secret != "", "with the secret %s", decision.Secret)
	}
	add(data.Reason != "", "%s", data.Reason)
	add(data.Message != "", "%s", data.Message)
	if data.ExitCode != nil {
		add(true, "exit %d", *data.ExitCode)
		add(data.Duration != 0, "after %s", time.Duration(data.Duration).Round(time.Millisecond))
	}
	if data.Error != nil {
		add(true, "%s", data.Error.Message)
	}
	return strings.Join(parts, ", ")
}
