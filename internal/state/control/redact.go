package control

import (
	"bytes"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Redact returns a fact as its readers get it: with the names of variables and headers, and without
// their values, whether the log has those encrypted or in the clear.
func Redact(fact events.Event) events.Event {
	if !slices.ContainsFunc([]string{`"env":`, `"headers":`, `"command_entry":`}, func(key string) bool { return bytes.Contains(fact.Data, []byte(key)) }) {
		return fact
	}
	switch name := events.ShortName(fact.Type); {
	case fact.Type == events.SandboxQueued.Name:
		return rewrite(fact, redactAdmission)
	case fact.Type == events.SandboxStopping.Name:
		return rewrite(fact, func(stopping *events.Stopping) { stopping.Headers = RedactHeaders(stopping.Headers) })
	case strings.HasPrefix(name, "sandbox."), fact.Type == events.RequestRepeated.Name:
		return rewrite(fact, func(sandbox *api.Sandbox) { sandbox.Headers = RedactHeaders(sandbox.Headers) })
	case strings.HasPrefix(name, "template."):
		return rewrite(fact, func(template *api.Template) { RedactRecipe(&template.Recipe) })
	}
	return fact
}

func redactAdmission(admission *events.Admission) {
	request := &admission.Request
	request.Command, _ = SplitCommand(request.Command)
	request.Env, request.Header, admission.Headers = RedactEnv(request.Env), RedactHeaders(request.Header), RedactHeaders(admission.Headers)
	if recipe := admission.Provision.Recipe; recipe != nil {
		RedactRecipe(recipe)
	}
}

// RedactRecipe empties the values of its variables. It changes nothing that the recipe shares with another.
func RedactRecipe(recipe *api.Recipe) {
	if recipe.Env = RedactEnv(recipe.Env); recipe.Config != nil {
		config := *recipe.Config
		config.Env, recipe.Config = RedactEnv(config.Env), &config
	}
}

// rewrite leaves a fact that cannot be read without data, since that may hold anything.
func rewrite[T any](fact events.Event, change func(*T)) events.Event {
	var data T
	if eventwire.Unmarshal(fact.Data, &data) != nil {
		fact.Data = nil
		return fact
	}
	change(&data)
	fact.Data, _ = api.Marshal(data)
	return fact
}

// RedactEnv returns the variables with empty values.
func RedactEnv(env map[string]string) map[string]string {
	names := make(map[string]string, len(env))
	for name := range env {
		names[name] = ""
	}
	return names
}

// RedactHeaders returns the headers with empty values, but for those that refer to a secret.
func RedactHeaders(headers []api.Header) []api.Header {
	headers = slices.Clone(headers)
	for index, header := range headers {
		if isPrivate(header) {
			headers[index].Value = ""
		}
	}
	return headers
}
