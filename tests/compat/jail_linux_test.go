package compat

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/hosttest"
)

// inJail gives each program a sandbox, whose template has the system as its image.
func inJail(t *testing.T, system, mode string) runner {
	s := newStack(t, mode)
	image := filepath.Join(system, "image")
	if s.user != nil {
		image = s.user.Show(t, image)
	}
	s.godel(t, "up")
	s.godel(t, "template", "build", "debian", "--image", image)
	return func(t *testing.T, p program) (string, error) {
		if p.readsLimits && s.user != nil {
			hosttest.Require(t, len(s.user.Cgroups) > 0, "cgroup v1, to give a made-up user limits", "see `make test-cgroup2` for v2")
		}
		template := "debian"
		if p.setup != "" {
			template = p.script
			if _, err := s.try("template", "build", template, "--image", image, "--setup", p.setup); err != nil {
				return "", err
			}
		}
		id := s.godel(t, "spawn", "--ephemeral", "--template", template, fmt.Sprint("--nested=", p.nested),
			fmt.Sprint("--cpu=", cpus), fmt.Sprint("--memory=", mebibytes, "MiB"))
		defer func() {
			_, err := s.try("rm", "--force", id)
			assert.NoError(t, err)
		}()
		words := []string{"exec", id}
		if p.unprivileged {
			words = append(words, "--user", fmt.Sprint(testerID))
		}
		return s.try(slices.Concat(words, []string{"--"}, bash(t, "programs/"+p.script))...)
	}
}
