package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

func eventsCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "events [ID]", Short: "Print facts from the log",
		Long: "Print the log's facts, or those about one sandbox. With --json each line is a CloudEvent.",
		Args: argCount(0, 1), ValidArgsFunction: completeSandboxes(1, true),
	}
	var options client.EventOptions
	command.Flags().StringVar(&options.Since, "since", "", "start at this `time or duration` ago, such as 15m (default: the log's start)")
	command.Flags().StringVar(&options.After, "after", "", "start after the fact that --json gave this `sequence`")
	command.Flags().BoolVarP(&options.Follow, "follow", "f", false, "wait for new facts")
	command.Flags().StringVar(&options.Team, "team", "", "only this team's")
	asJSON := jsonFlag(command)
	command.RunE = connected(func(ctx context.Context, server *client.Client, args []string) error {
		options.Sandbox, options.Reached = strings.Join(args, ""), new(string)
		if options.Sandbox != "" {
			if err := checkSubject(ctx, server, options); err != nil {
				return err
			}
		}
		return server.Events(ctx, options, func(event api.Event) error {
			line, err := api.Marshal(struct {
				api.Event
				Sequence string `json:"sequence"`
			}{event, *options.Reached})
			if !*asJSON {
				line = []byte(summarise(event))
			}
			if err == nil {
				_, err = fmt.Printf("%s\n", line)
			}
			return err
		})
	})
	return command
}

// checkSubject refuses what is neither a sandbox nor the subject of any fact, as a run or a sandbox of long ago is.
func checkSubject(ctx context.Context, server *client.Client, options client.EventOptions) error {
	_, unknown := server.Get(ctx, options.Sandbox)
	if !api.HasCode(unknown, api.CodeNotFound) {
		return unknown
	}
	found := errors.New("found")
	err := server.Events(ctx, client.EventOptions{Team: options.Team, Sandbox: options.Sandbox}, func(api.Event) error { return found })
	if errors.Is(err, found) {
		return nil
	}
	return cmp.Or(err, unknown)
}

func summarise(event api.Event) string {
	var data struct {
		Reason, Message string
		Command         []string
		ExitCode        *int `json:"exit_code"`
		Error           *api.Error
	}
	_ = json.Unmarshal(event.Data, &data)
	name := strings.TrimSuffix(strings.TrimPrefix(event.Type, "dev.godel."), ".v1")
	details := []string{data.Reason, data.Message}
	if data.ExitCode != nil {
		details = append(details, fmt.Sprint("exit ", *data.ExitCode))
	}
	if data.Error != nil {
		details = append(details, data.Error.Message)
	}
	if name == "sandbox.queued" || name == "exec.started" {
		details = append(details, shorten(shellWords(data.Command...), 60))
	}
	line := fmt.Sprintf("%s  %-15s  %-17s %s", event.Time.Local().Format("2006-01-02 15:04:05.000"), event.Subject, name,
		strings.Join(strings.Fields(strings.Join(details, " ")), " "))
	return strings.TrimSpace(plain(line))
}
