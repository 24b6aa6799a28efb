package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/term"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const treeRefresh = 300 * time.Millisecond

// followRun shows a run until it has ended, and prints its answer.
func followRun(ctx context.Context, server *client.Client, id string, quiet, asJSON bool) error {
	run, err := awaitRun(ctx, server, id, quiet)
	if err != nil {
		return err
	}
	if !quiet {
		warn("%s", summary(run))
	}
	if run.State == api.RLMSucceeded {
		if run.Answer, err = server.RLMAnswer(ctx, run); err != nil {
			return err
		}
	}
	if asJSON {
		err = printJSON(run)
	} else if run.State == api.RLMSucceeded {
		_, err = fmt.Println(terminalSafe(strings.TrimSuffix(run.Answer, "\n")))
	}
	if err != nil {
		return err
	}
	return runFault(run)
}

func runFault(run api.RLMRun) error {
	if run.Error != nil {
		return run.Error
	} else if run.State != api.RLMSucceeded {
		return fmt.Errorf("%s was %s", run.ID, run.State)
	}
	return nil
}

// terminalSafe keeps a model's text from driving a terminal.
func terminalSafe(text string) string {
	if !isTerminal(os.Stdout) {
		return text
	}
	return strings.Map(func(character rune) rune {
		if unicode.IsControl(character) && character != '\n' && character != '\t' {
			return ' '
		}
		return character
	}, text)
}

// awaitRun asks a person at a terminal for the confirmation that the run needs.
func awaitRun(ctx context.Context, server *client.Client, id string, quiet bool) (api.RLMRun, error) {
	view := &treeView{live: isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb", shown: map[string]api.RLMState{}}
	for {
		var run api.RLMRun
		var err error
		settled := make(chan struct{})
		go func() {
			defer close(settled)
			run, err = server.WaitRLM(ctx, id)
		}()
		for done := quiet; !done; view.show(ctx, server, id) {
			select {
			case <-settled:
				done = true
			case <-time.After(treeRefresh):
			}
		}
		if <-settled; err != nil || run.State.Ended() {
			return run, err
		}
		view.lines = 0
		question := fmt.Sprintf("%s has cost %s, and its next call could take it past $%s", id, preciseDollars(run.Cost), run.Request.ConfirmAbove)
		if !isTerminal(os.Stdin) || !isTerminal(os.Stderr) {
			return run, fmt.Errorf("%s. It waits for `godel rlm confirm %s`; --yes confirms beforehand", question, id)
		}
		steer := server.CancelRLM
		if confirm(ctx, fmt.Sprintf("%s. Go on, up to $%s?", question, run.Request.Budget)) {
			steer = server.ConfirmRLM
		}
		if _, err := steer(ctx, id); err != nil {
			return run, err
		}
	}
}

func confirm(ctx context.Context, question string) bool {
	fmt.Fprintf(os.Stderr, "%s [y/N] ", question)
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case word := <-typed:
		return word == "y" || word == "yes"
	case <-ctx.Done():
		return false
	}
}

// treeView redraws the tree on a terminal, and elsewhere prints a line when an agent begins or ends.
type treeView struct {
	live bool
	// lines is how many are on the screen.
	lines int
	shown map[string]api.RLMState
}

func (v *treeView) show(ctx context.Context, server *client.Client, id string) {
	agents, err := server.RLMAgents(ctx, id)
	if err != nil {
		return
	}
	if !v.live {
		for _, agent := range agents {
			if v.shown[agent.ID] != agent.State {
				v.shown[agent.ID] = agent.State
				fmt.Fprintln(os.Stderr, id, strings.TrimSpace(agentLine(agent)))
			}
		}
		return
	}
	width, height, _ := term.GetSize(int(os.Stderr.Fd()))
	var screen strings.Builder
	if v.lines > 0 {
		fmt.Fprintf(&screen, "\x1b[%dA", v.lines)
	}
	lines := append([]string{id}, fitTree(agents, max(cmp.Or(height, 24)-3, 2))...)
	// With wrapping off, a line takes one row however wide its characters are.
	screen.WriteString("\x1b[?7l")
	for _, line := range lines {
		screen.WriteString(eraseLine + shorten(line, max(cmp.Or(width, 80), 2)) + "\n")
	}
	v.lines = len(lines)
	fmt.Fprint(os.Stderr, screen.String(), "\x1b[J\x1b[?7h")
}

// fitTree leaves out the agents that have succeeded first, and then the last.
func fitTree(agents []api.RLMAgent, room int) (lines []string) {
	total := len(agents)
	if total > room {
		excess := total - room + 1
		agents = slices.DeleteFunc(slices.Clone(agents), func(agent api.RLMAgent) bool {
			spare := excess > 0 && agent.State == api.RLMSucceeded && strings.Contains(agent.ID, ".")
			if spare {
				excess--
			}
			return spare
		})[:room-1]
	}
	for _, agent := range agents {
		lines = append(lines, agentLine(agent))
	}
	if len(agents) < total {
		lines = append(lines, fmt.Sprintf("  and %d more", total-len(agents)))
	}
	return lines
}

func agentLine(agent api.RLMAgent) string {
	name := strings.Repeat("  ", strings.Count(agent.ID, ".")) + agent.ID
	return plain(fmt.Sprintf("%-10s %-9s turn %-2d %4d calls %9s %7s  %s", name, agent.State, agent.Turns, agent.Calls, preciseDollars(agent.Cost),
		elapsed(agent.StartedAt, agent.EndedAt), shorten(cmp.Or(agent.Error, agent.Query), 120)))
}

func elapsed(start, end time.Time) string {
	return fmt.Sprintf("%.1fs", max(cmp.Or(end, time.Now()).Sub(start).Seconds(), 0))
}

func preciseDollars(amount api.Money) string {
	return fmt.Sprintf("$%.4f", float64(amount)/float64(api.Dollar))
}

func summary(run api.RLMRun) string {
	return fmt.Sprintf("%s %s after %s: %s", run.ID, run.State, elapsed(run.CreatedAt, run.EndedAt), describeUse(run))
}

func describeUse(run api.RLMRun) string {
	return fmt.Sprintf("agents %d, calls %d (%d cached), tokens %d, cost %s", run.Agents, run.Calls, run.CachedCalls, run.Tokens(), preciseDollars(run.Cost))
}

func printRun(run api.RLMRun, agents []api.RLMAgent, asJSON bool) error {
	if asJSON {
		return printJSON(struct {
			api.RLMRun
			Tree []api.RLMAgent `json:"tree"`
		}{run, agents})
	}
	var fault string
	if run.Error != nil {
		fault = run.Error.Message
	}
	err := printFields([][]string{
		{"id", run.ID}, {"team", run.Team}, {"member", run.Member}, {"state", string(run.State)}, {"error", fault},
		{"question", shorten(run.Request.Query, 200)}, {"context", run.Request.Context}, {"answer", shorten(run.Answer, 200)},
		{"models", strings.Join(slices.Compact([]string{run.Request.Model, run.Request.SubModel}), ", ")}, {"template", run.Request.Template},
		{"used", describeUse(run)}, {"budget", "$" + run.Request.Budget.String()}, {"created", localTime(run.CreatedAt)}, {"ended", localTime(run.EndedAt)},
	})
	if err == nil && len(agents) > 0 {
		_, err = fmt.Printf("\n%s\n", strings.Join(fitTree(agents, len(agents)), "\n"))
	}
	return err
}

func printSteps(steps []api.RLMStep, asJSON bool) error {
	if asJSON {
		return printResults(steps, nil)
	}
	var text strings.Builder
	for _, step := range steps {
		fmt.Fprintf(&text, "--- turn %d\n%s\n", step.Turn, strings.TrimSpace(step.Reply))
		for index, block := range step.Blocks {
			if block.EndedAt.IsZero() {
				fmt.Fprintf(&text, "--- block %d has not ended\n", index+1)
			} else {
				fmt.Fprintf(&text, "--- block %d took %s and printed\n%s", index+1, elapsed(block.StartedAt, block.EndedAt), block.Output)
			}
			if block.Output != "" && !strings.HasSuffix(block.Output, "\n") {
				text.WriteByte('\n')
			}
		}
	}
	_, err := fmt.Print(terminalSafe(text.String()))
	return err
}
