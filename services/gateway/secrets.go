package gateway

import (
	"cmp"
	"io"
	"net/http"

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
