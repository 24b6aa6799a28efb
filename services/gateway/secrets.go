package gateway

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"

	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// secretsOwner is the team whose secret the caller may change.
func (g *gateway) secretsOwner(r *http.Request) (string, error) {
	team, err := g.teamActedFor(r)
	if err != nil {
		return "", err
	}
	if callerOf(r).Agent {
		return "", api.Errorf(api.CodeForbidden, "an agent's token can use the team's secrets, but not change them")
	}
	return team.Name, api.ValidateSecretName("name", r.PathValue("name"))
}

// setSecret keeps the last version's hosts unless others are given, so that a new value is never
// more exposed than the old one by an oversight.
func (g *gateway) setSecret(w http.ResponseWriter, r *http.Request) error {
	team, err := g.secretsOwner(r)
	if err != nil {
		return err
	}
	name, binding := r.PathValue("name"), api.SecretBinding{Hosts: r.URL.Query()["host"], PlainHTTP: httpapi.Flag(r, "plain_http")}
	if len(binding.Hosts) > 0 {
		_, err = netrule.ParseBinding("host", binding.Hosts)
	} else if binding.PlainHTTP {
		err = api.Invalidf("plain_http", "needs a host")
	} else if last, lastErr := g.vault.Describe(team, name, vault.Latest); lastErr == nil && !httpapi.Flag(r, "unbound") {
		binding = last.SecretBinding
	}
	value, readErr := io.ReadAll(io.LimitReader(r.Body, int64(api.MaxSecretSize)+1))
	if err = cmp.Or(err, readErr); err != nil {
		return err
	}
	secret, err := g.vault.Set(team, name, value, binding)
	if err != nil {
		return err
	}
	if err := logSecret(g, r, team, events.SecretRequest, secret); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, secret)
}

// secretWarnings names each bound secret that the sandbox's rules let go to none of its hosts. It is no
// refusal, since a rule may be added later. The node refuses a secret that is missing or cannot be given.
func (g *gateway) secretWarnings(team api.Team, sandbox api.Sandbox) (warnings []string) {
	if len(sandbox.Secrets) == 0 || sandbox.Isolation == api.IsolationNone {
		return nil
	}
	teams, _ := netrule.Parse("allow", team.Allow)
	own, _ := netrule.Parse("allow", sandbox.Allow)
	for _, entry := range sandbox.Secrets {
		name, delivery := api.SplitSecret(entry)
		secret, err := g.vault.Describe(team.Name, name, vault.Latest)
		if err != nil || len(secret.Hosts) == 0 || cmp.Or(delivery, api.AsPlaceholder) != api.AsPlaceholder {
			continue
		}
		if hosts, _ := netrule.ParseBinding("host", secret.Hosts); !hosts.Overlaps(teams) && !hosts.Overlaps(own) {
			warnings = append(warnings, fmt.Sprintf("the secret %s is bound to %s, which no rule allows; the sandbox needs --allow %s",
				name, strings.Join(secret.Hosts, ", "), strings.Join(secret.Hosts, ",")))
		}
	}
	return warnings
}

func logSecret[T any](g *gateway, r *http.Request, team string, verb events.Type[T], reference T) error {
	data, err := api.Marshal(reference)
	if err == nil {
		// Each call has changed the vault, so none is a repeat.
		_, err = ask(g, withoutKey(r), team, verb, "", data)
	}
	return err
}

func (g *gateway) removeSecret(w http.ResponseWriter, r *http.Request) error {
	team, err := g.secretsOwner(r)
	if err != nil {
		return err
	}
	removed := api.Named{Name: r.PathValue("name")}
	if err := g.vault.Remove(team, removed.Name); err != nil {
		return err
	}
	if err := logSecret(g, r, team, events.RemoveSecretRequest, removed); err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, removed)
}

func (g *gateway) listSecrets(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	secrets, err := g.vault.List(team.Name)
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, append([]api.Secret{}, secrets...))
}

func (g *gateway) rotateKey(w http.ResponseWriter, r *http.Request) (err error) {
	var rotation api.KeyRotation
	switch {
	case !callerOf(r).IsOperator():
		err = api.Errorf(api.CodeForbidden, "only an admin of the whole installation may change its key")
	case httpapi.Flag(r, "stage"):
		err = g.vault.StageKey()
	default:
		rotation.Secrets, err = g.vault.Rotate()
	}
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusOK, rotation)
}
