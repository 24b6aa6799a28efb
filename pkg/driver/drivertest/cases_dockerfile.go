package drivertest

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/cli/dockerfile"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

var dockerfileCases = []Case{{Name: "DockerfileIsBuiltStepByStep", Run: dockerfileIsBuilt}}

func dockerfileIsBuilt(t *T) {
	t.needImages()
	base := imagetest.NewRegistry(t).Push("base", imagetest.New(t, imagetest.Config{}, imagetest.Base(t)))
	file := filepath.Join(t.TempDir(), "Dockerfile")
	require.NoError(t, os.WriteFile(file, []byte(strings.ReplaceAll(`FROM BASE AS first
RUN --mount=source=Dockerfile,target=/etc/os-release head -c 4 /etc/os-release > /etc/made
FROM BASE
WORKDIR /workspace
COPY --from=first /etc/made /etc/os-release ./
ENV WORD=word
USER app
`, "BASE", base)), 0o644))
	plan, err := dockerfile.Load(file, dockerfile.Options{})
	require.NoError(t, err)
	var progress strings.Builder
	template, err := plan.Build(t.ctx, t.Client, "", api.NewTemplate{Recipe: api.Recipe{Name: uniqueName()}}, &progress)
	require.NoError(t, err, progress.String())
	id := t.Spawn(api.Spawn{Template: template.Ref()})
	assert.Equal(t, "1234 word FROMID=imagetest", t.Sh(id, "touch new; echo $(id -u) $WORD $(cat made os-release)"))
	t.NeedUsers()
	assert.Equal(t, "0 0 1234", t.Sh(id, "echo $(stat -c %u /etc/passwd made new)"))
}
