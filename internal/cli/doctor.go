package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"godel.dev/godel/deploy/apparmor"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

type check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// finding is a check of a running installation.
type finding struct {
	check
	// Failing says that something is broken, where one that is only not OK is a warning.
	Failing bool `json:"failing"`
}

type diagnosis struct {
	Checks []check `json:"checks"`
	// Status is empty while no stack runs.
	Status []finding  `json:"status,omitempty"`
	Nodes  []api.Node `json:"nodes"`
}

func doctorCommand() *cobra.Command {
	command := &cobra.Command{Use: "doctor", Short: "Say what this host supports, and whether the services work", Args: argCount(0, 0)}
	command.Long = "Say what this host supports, and how to get the rest. With a running stack, also ask each service.\nIt exits with 1 if something is failing, but not for what the host only lacks."
	asJSON := jsonFlag(command)
	profile := command.Flags().Bool("apparmor", false, "print the AppArmor profile for this installation")
	command.RunE = func(cmd *cobra.Command, _ []string) error {
		if *profile {
			daemon, err := findDaemon()
			if err != nil {
				return err
			}
			fmt.Print(apparmor.Profile(filepath.Dir(daemon)))
			return nil
		}
		found, err := diagnose(cmd.Context())
		if err != nil {
			return err
		}
		if *asJSON {
			err = printJSON(found)
		} else {
			err = printDiagnosis(found)
		}
		if err == nil && slices.ContainsFunc(found.Status, func(result finding) bool { return result.Failing }) {
			return exitCode(1)
		}
		return err
	}
	return command
}

func printDiagnosis(found diagnosis) error {
	var rows [][]string
	for _, result := range found.Checks {
		rows = append(rows, []string{map[bool]string{true: "ok", false: "missing"}[result.OK], result.Name, result.Detail})
	}
	for _, result := range found.Status {
		verdict := map[bool]string{true: "ok", false: "warning"}[result.OK]
		if result.Failing {
			verdict = "failing"
		}
		rows = append(rows, []string{verdict, result.Name, result.Detail})
	}
	return printTable(rows)
}

func checkStatus(ctx context.Context, server *client.Client, nodes []api.Node) (found []finding, err error) {
	status, err := server.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, result := range status.Checks {
		found = append(found, finding{check(result), !result.OK})
	}
	var silent []string
	for _, node := range nodes {
		// One that is drained may be gone for good.
		if node.Silent && !node.Draining {
			silent = append(silent, node.Name)
		}
	}
	drivers := check{"drivers", true, "running"}
	if len(nodes) == 0 {
		drivers = check{"drivers", false, "none has joined; start `godeld worktree-driver`"}
	} else if len(silent) > 0 {
		drivers = check{"drivers", false, "no heartbeats from " + strings.Join(silent, ", ")}
	}
	return append(append(found, finding{drivers, !drivers.OK}), checkBudgets(ctx, server)...), nil
}

// checkBudgets leaves out what the token may not see, or a failing stack cannot tell.
func checkBudgets(ctx context.Context, server *client.Client) (found []finding) {
	add := func(standing api.Standing) {
		if standing.BudgetWarning != "" {
			found = append(found, finding{check: check{Name: "budget", Detail: standing.BudgetWarning}})
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	organisations, _ := server.Organisations(ctx)
	for _, organisation := range organisations {
		add(organisation.Standing)
	}
	teams, _ := server.Teams(ctx)
	for _, team := range teams {
		add(team.Standing)
	}
	return found
}

func diagnose(ctx context.Context) (found diagnosis, err error) {
	stack := check{Name: "stack", OK: true}
	server, err := client.FromEnvironment()
	if errors.Is(err, client.ErrNoStack) {
		stack.Detail = "not running; `godel up` or `godel run` starts it"
		found.Nodes, err = probe()
	} else if err == nil {
		var health api.Health
		health, err = server.Health(ctx)
		found.Nodes, stack.Detail = health.Nodes, "version "+health.Version+" at "+server.URL
		if err == nil {
			found.Status, err = checkStatus(ctx, server, health.Nodes)
		}
	}
	if err != nil {
		return found, err
	}
	found.Checks = []check{
		stack,
		checkProgram("git", "install git 2.31 or later", "git", "version"),
		checkProgram("git-lfs", "install git-lfs if your repositories use it", "git", "lfs", "version"),
	}
	for _, node := range found.Nodes {
		if node.Capabilities.Monitor == "" && slices.ContainsFunc(found.Nodes, func(other api.Node) bool { return other.Capabilities.Monitor != "" }) {
			// That node says what there is to say.
			delete(node.Capabilities.Missing, api.IsolationVM)
		}
		found.Checks = append(found.Checks, checkNode(node)...)
	}
	return found, nil
}

// probe has godeld try a sandbox, as it would when it starts.
func probe() ([]api.Node, error) {
	local, err := home.Find()
	if err != nil {
		return nil, err
	}
	command, err := daemonCommand(local, "probe")
	if err != nil {
		return nil, err
	}
	var complaint bytes.Buffer
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("trying a sandbox: %w: %s", err, complaint.String())
	}
	var nodes []api.Node
	err = json.Unmarshal(output, &nodes)
	return nodes, err
}

func checkProgram(name, remedy string, command ...string) check {
	output, err := exec.Command(command[0], command[1:]...).Output()
	if err != nil {
		return check{Name: name, Detail: remedy}
	}
	return check{Name: name, OK: true, Detail: strings.TrimSpace(string(output))}
}

var enforcementNotes = map[api.Enforcement]string{
	api.Enforced:  "enforced by the kernel",
	api.Monitored: "monitored: commands are killed shortly after they pass it",
}

func checkNode(node api.Node) []check {
	trouble := node.Pressure
	if node.Silent {
		trouble = "its heartbeats have stopped"
	}
	checks := []check{{"node " + node.Name, trouble == "", cmp.Or(trouble, "backend "+node.Backend)}}
	capabilities := node.Capabilities
	if capabilities.Monitor != "" {
		checks = append(checks, check{"monitor", len(capabilities.Isolations) > 0, capabilities.Monitor})
	}
	if len(capabilities.Isolations) == 0 {
		return append(checks, check{"isolation vm", false, capabilities.Missing[api.IsolationVM]})
	}
	var strongest api.Limits
	for _, level := range []api.Isolation{api.IsolationNone, api.IsolationProcess, api.IsolationVM} {
		if limits, offered := capabilities.Isolations[level]; offered {
			strongest, checks = limits, append(checks, check{"isolation " + string(level), true, "available"})
		} else if why := capabilities.Missing[level]; why != "" {
			checks = append(checks, check{"isolation " + string(level), false, why})
		}
	}
	if capabilities.Users || capabilities.UsersAdvice != "" {
		checks = append(checks, check{"users", capabilities.Users, cmp.Or(capabilities.UsersAdvice, "sudo, su and chown work")})
	}
	advice := capabilities.LimitsAdvice
	if _, confines := capabilities.Isolations[api.IsolationProcess]; !confines {
		advice = "it needs isolation process"
	}
	for _, limit := range []struct {
		name string
		how  api.Enforcement
	}{{"cpu", strongest.CPU}, {"memory", strongest.Memory}, {"pids", strongest.Pids}, {"disk", strongest.Disk}} {
		checks = append(checks, check{limit.name + " limit", limit.how != api.Unenforced, cmp.Or(enforcementNotes[limit.how], "unenforced: "+advice)})
	}
	return checks
}
