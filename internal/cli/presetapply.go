package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/cli/preset"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// applyPreset gives a request what an agent needs. What the request already has wins. The error lists
// all that is missing, each with the command that supplies it.
func applyPreset(ctx context.Context, server *client.Client, team, name string, request *api.Spawn) error {
	agent, err := preset.Load(name)
	if err != nil {
		return err
	}
	if request.Isolation == api.IsolationNone {
		return api.Invalidf("preset", "a preset lets the agent act without asking, which is not safe at isolation none")
	}
	if request.From != "" && request.Allow == nil && request.Secret == nil {
		request.Allow, request.Secret = networkOfOrigin(ctx, server, team, request.From)
	}
	noTool, err := addPresetTool(ctx, server, team, &agent.Preset, request)
	if err != nil {
		return err
	}
	secrets, err := server.Secrets(ctx, team)
	if err != nil {
		return err
	}
	if missing := slices.Concat(noTool, addPresetKey(agent.Keys, secrets, team, request)); len(missing) > 0 {
		return errors.New(strings.Join(missing, "\n"))
	}
	request.Allow = appendMissing(request.Allow, agent.Allow...)
	request.Env, request.HomeFiles = withDefaults(request.Env, agent.Env), withDefaults(request.HomeFiles, agent.HomeFiles)
	if len(request.Command) == 0 && (request.TTY != nil || request.Stdin) {
		request.Command = agent.Command
	}
	return nil
}

// networkOfOrigin returns the rules and secrets that --from passes on only to a request that names neither.
func networkOfOrigin(ctx context.Context, server *client.Client, team, from string) (allow, secrets []string) {
	if snapshot, err := server.Snapshot(ctx, team, from); err == nil {
		from = snapshot.Sandbox
	}
	// The spawn itself reports an origin that does not exist.
	origin, _ := server.Get(ctx, from)
	return origin.Allow, origin.Secrets
}

// addPresetTool shows the host's program where it can. It returns advice if the sandbox cannot have one of its own either.
func addPresetTool(ctx context.Context, server *client.Client, team string, agent *preset.Preset, request *api.Spawn) (advice []string, err error) {
	if agent.Tool == "" || slices.ContainsFunc(request.Tool, func(tool string) bool { return filepath.Base(tool) == filepath.Base(agent.Tool) }) {
		return nil, nil
	}
	if shows, err := showsHostTools(ctx, server, team, request.Backend); err != nil || !shows {
		return nil, err
	}
	if _, err := exec.LookPath(agent.Tool); err == nil {
		request.Tool = append(slices.Clip(request.Tool), agent.Tool)
		return nil, nil
	}
	if request.From != "" || cmp.Or(request.Template, api.DefaultTemplate) != api.DefaultTemplate {
		return nil, nil
	}
	if agent.Install == "" {
		return []string{agent.Tool + " is not installed, or not on PATH"}, nil
	}
	return []string{agent.Tool + " is not on PATH; install it:", "  " + agent.Install}, nil
}

// showsHostTools reports whether this caller's sandboxes can have --tool.
func showsHostTools(ctx context.Context, server *client.Client, team, backend string) (bool, error) {
	caller, err := server.Caller(ctx)
	if err != nil || !caller.Host || cmp.Or(team, caller.Team, api.DefaultTeam) != api.DefaultTeam {
		return false, err
	}
	health, err := server.Health(ctx)
	return slices.ContainsFunc(health.Nodes, func(node api.Node) bool {
		return node.Capabilities.Mounts && (backend == "" || backend == node.Backend)
	}), err
}

// addPresetKey allows the hosts of the keys that the request names, or else gives it the first that the
// team has bound. If there is none, it returns advice.
func addPresetKey(keys []preset.Key, secrets []api.Secret, team string, request *api.Spawn) (advice []string) {
	named := slices.DeleteFunc(slices.Clone(keys), func(key preset.Key) bool {
		return !slices.ContainsFunc(request.Secret, func(entry string) bool {
			name, _ := api.SplitSecret(entry)
			return name == key.Secret
		})
	})
	for _, key := range named {
		request.Allow = appendMissing(request.Allow, key.Hosts...)
	}
	if len(named) > 0 || len(keys) == 0 {
		return nil
	}
	advice = []string{"the agent has no key; store " + map[bool]string{true: "it:", false: "one of these:"}[len(keys) == 1]}
	for _, key := range keys {
		why := key.Description
		if index := slices.IndexFunc(secrets, func(secret api.Secret) bool { return secret.Name == key.Secret }); index >= 0 {
			// A request with rules of its own may point the agent at a gateway.
			if why = whyUnusable(secrets[index], slices.Concat(key.Hosts, request.Allow)); why == "" {
				request.Secret, request.Allow = append(slices.Clip(request.Secret), key.Secret), appendMissing(request.Allow, key.Hosts...)
				return nil
			}
		}
		advice = append(advice, strings.TrimSuffix("  "+secretSetLine(key, team)+"   # "+why, "   # "))
	}
	for _, key := range keys {
		if request.Env[key.Secret] != "" {
			warn("the sandbox can read %s, since it is given as a variable; `%s` would keep it outside", key.Secret, secretSetLine(key, team))
			request.Allow = appendMissing(request.Allow, key.Hosts...)
			return nil
		}
	}
	return advice
}

// whyUnusable is "" for a secret that is bound to one of the hosts.
func whyUnusable(secret api.Secret, hosts []string) string {
	if len(secret.Hosts) == 0 {
		return "it is set, but bound to no host, so the agent could read it"
	}
	bound, _ := netrule.Parse("", secret.Hosts)
	if wanted, err := netrule.Parse("", hosts); err == nil && !bound.Overlaps(wanted) {
		return fmt.Sprintf("it is set, but bound to %s, which the agent is not allowed", strings.Join(secret.Hosts, ", "))
	}
	return ""
}

func secretSetLine(key preset.Key, team string) string {
	words := []string{"godel", "secret", "set", key.Secret}
	for _, host := range key.Hosts {
		words = append(words, "--host", strings.TrimSuffix(host, ":443"))
	}
	if team != "" {
		words = append(words, "--team", team)
	}
	return shellWords(words...)
}

func appendMissing(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(slices.Clip(list), item)
		}
	}
	return list
}

func withDefaults(values, defaults map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, defaults)
	maps.Copy(merged, values)
	return merged
}
