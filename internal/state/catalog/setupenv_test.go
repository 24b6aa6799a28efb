package catalog

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestSetupVariablesStayWithTheBuild(t *testing.T) {
	template := api.Template{Recipe: api.Recipe{Env: map[string]string{"MODE": "test", "GODEL_SETUP_TOKEN": "key"}}}
	assert.Equal(t, map[string]string{"MODE": "test"}, SandboxEnv(template))
	assert.Len(t, template.Env, 2)
}
