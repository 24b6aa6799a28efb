package compat

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// template has the system as its image, and no set-up.
const template = "debian"

// inJail gives each program a sandbox, whose template has the system as its image.
func inJail(t *testing.T, system, mode string) runner {
	s := newStack(t, mode)
	image := filepath.Join(system, "image")
	if s.user != nil {
		image = s.user.Show(t, image)
	}
	s.godel(t, "up")
	s.godel(t, "template", "build", template, "--image", image)
	// These have no row in the table. They are here because reading the image takes longer than all else.
	t.Run("ContainersFollowTheNetworkRules", s.containersFollowTheNetworkRules)
	t.Run("OnlyRootMapsOtherIDs", s.onlyRootMapsOtherIDs)

	return func(t *testing.T, p program) (string, error) {
		if p.readsLimits && s.user != nil && len(s.user.Cgroups) == 0 {
			t.Skip("on cgroup v2 a made-up user has no limits")
		}
		flags := []string{"--template", template, fmt.Sprint("--nested=", p.nested)}
		if p.setup != "" {
			flags[1] = p.script
			if _, err := s.try("template", "build", p.script, "--image", image, "--setup", p.setup); err != nil {
				return "", err
			}
		}
		user := 0
		if p.unprivileged {
			user = testerID
		}
		return s.tryScript(t, "programs/"+p.script, user, flags...)
	}
}

// tryScript runs a script in a new sandbox, which is spawned with the flags.
func (s *stack) tryScript(t *testing.T, script string, user int, flags ...string) (string, error) {
	id := s.godel(t, append([]string{"spawn", "--ephemeral", fmt.Sprint("--cpu=", cpus), fmt.Sprint("--memory=", mebibytes, "MiB")}, flags...)...)
	defer func() {
		_, err := s.try("rm", "--force", id)
		assert.NoError(t, err)
	}()
	return s.try(slices.Concat([]string{"exec", id, fmt.Sprint("--user=", user), "--"}, bash(t, script))...)
}
