package catalog

import (
	"maps"
	"strings"

	"godel.dev/godel/pkg/api"
)

// SetupPrefix starts the names of a recipe's variables that are for its build alone.
const SetupPrefix = "GODEL_SETUP_"

// SandboxEnv returns the variables that a template passes on, to its sandboxes and to the templates that are built on it.
func SandboxEnv(template api.Template) map[string]string {
	env := maps.Clone(template.Env)
	maps.DeleteFunc(env, func(name, _ string) bool { return strings.HasPrefix(name, SetupPrefix) })
	return env
}
