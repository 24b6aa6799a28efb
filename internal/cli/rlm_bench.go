package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/internal/cli/oolong"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// trial is one way of answering one task.
type trial struct {
	Run     string    `json:"run,omitempty"`
	F1      float64   `json:"f1"`
	Cost    api.Money `json:"cost"`
	Seconds float64   `json:"seconds"`
	Error   string    `json:"error,omitempty"`
}

type benchRow struct {
	Task int `json:"task"`
	// Pairs is how many the right answer has.
	Pairs     int     `json:"pairs"`
	RLM       trial   `json:"rlm"`
	Plain     trial   `json:"plain"`
	EveryPair float64 `json:"every_pair_f1"`
}

func rlmBenchCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "bench TREC_FILE [flags]", Short: "Score a model on 20 tasks in the style of OOLONG-Pairs",
		Long: `Make a context from the labelled questions of a TREC file, ask 20 questions about pairs of its users, and report
F1, cost and time: of the recursive agent, of the plain model with the context in its prompt, and of the answer
"every pair". That is 40 runs, to each of which the limits apply. No run uses the cache.`,
		Example: "  godel rlm bench train_5500.label --model gpt-5 --sub-model gpt-5-mini --budget 2 --timeout 20m",
		Args:    argCount(1, 1),
	}
	request, options := api.RLM{NoCache: true}, client.RLMOptions{}
	flags := command.Flags()
	flags.SortFlags = false
	lines := flags.Int("lines", 800, "the lines of the context, each of about 30 tokens")
	seed := flags.Uint64("seed", 1, "what the context is drawn from")
	tasks := flags.IntSlice("tasks", nil, "only the tasks with these `numbers` (default: all 20)")
	dir := flags.String("dir", "", "a `folder` that the server can read, for a context above "+maxInlineText.String()+" (default: a temporary one)")
	runFlags(flags, &request, &options)
	asJSON := jsonFlag(command)
	command.RunE = connectedOrUp(func(ctx context.Context, server *client.Client, args []string) error {
		chosen, err := oolong.Choose(*tasks)
		if err != nil {
			return err
		}
		set, err := generate(args[0], *lines, *seed)
		if err != nil {
			return err
		}
		if request.Text = set.Text; len(set.Text) > int(maxInlineText) {
			folder, err := os.MkdirTemp(*dir, "godel-oolong-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(folder)
			request.Text = ""
			request.Context, err = filepath.Abs(filepath.Join(folder, "context.txt"))
			if err := errors.Join(err, os.Chmod(folder, 0o755), os.WriteFile(request.Context, []byte(set.Text), 0o644)); err != nil {
				return err
			}
		}
		var rows []benchRow
		for _, task := range chosen {
			row, err := benchTask(ctx, server, request, options, set, task)
			if err != nil {
				// What has been paid for is still shown.
				return errors.Join(printBench(rows, *asJSON), err)
			}
			rows = append(rows, row)
			warn("task %d: F1 %.1f%%, and %.1f%% for the plain model", task.Number, 100*row.RLM.F1, 100*row.Plain.F1)
		}
		return printBench(rows, *asJSON)
	})
	return command
}

func generate(path string, lines int, seed uint64) (*oolong.Set, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	questions, err := oolong.ReadTREC(content)
	if err != nil {
		return nil, fmt.Errorf("%s:%w", path, err)
	}
	return oolong.Generate(questions, lines, seed)
}

// benchTask scores a run that fails as 0, and gives up only if a run cannot be had at all.
func benchTask(ctx context.Context, server *client.Client, request api.RLM, options client.RLMOptions, set *oolong.Set, task oolong.Task) (benchRow, error) {
	right := set.Answer(task)
	row := benchRow{Task: task.Number, Pairs: right.Count(), EveryPair: right.F1OfEveryPair()}
	request.Query = task.Query()
	for _, result := range []*trial{&row.RLM, &row.Plain} {
		request.Plain = result == &row.Plain
		began := time.Now()
		run, err := startRun(ctx, server, request, options)
		if err != nil {
			return row, err
		}
		result.Run = run.ID
		run, err = awaitRun(ctx, server, run.ID, true)
		if cancelIfInterrupted(ctx, server, result.Run); err != nil {
			return row, err
		}
		if result.Cost, result.Seconds = run.Cost, time.Since(began).Seconds(); run.State != api.RLMSucceeded {
			result.Error = runFault(run).Error()
			warn("%s: %s", run.ID, result.Error)
			continue
		}
		answer, err := server.RLMAnswer(ctx, run)
		if err != nil {
			return row, err
		}
		result.F1 = right.F1(answer)
	}
	return row, nil
}

func printBench(rows []benchRow, asJSON bool) error {
	if asJSON {
		return printResults(rows, nil)
	} else if len(rows) == 0 {
		return nil
	}
	table := [][]string{{"TASK", "PAIRS", "RLM F1", "COST", "TIME", "PLAIN F1", "COST", "TIME", "EVERY PAIR F1"}}
	percent := func(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
	add := func(name, pairs string, row benchRow) {
		table = append(table, []string{
			name, pairs, percent(row.RLM.F1), preciseDollars(row.RLM.Cost), fmt.Sprintf("%.1fs", row.RLM.Seconds),
			percent(row.Plain.F1), preciseDollars(row.Plain.Cost), fmt.Sprintf("%.1fs", row.Plain.Seconds), percent(row.EveryPair),
		})
	}
	var all benchRow
	count := float64(len(rows))
	sum := func(total, one trial) trial {
		return trial{F1: total.F1 + one.F1/count, Cost: total.Cost + one.Cost, Seconds: total.Seconds + one.Seconds}
	}
	for _, row := range rows {
		add(fmt.Sprint(row.Task), fmt.Sprint(row.Pairs), row)
		all.RLM, all.Plain, all.EveryPair = sum(all.RLM, row.RLM), sum(all.Plain, row.Plain), all.EveryPair+row.EveryPair/count
	}
	add("all", "-", all)
	return printTable(table)
}
