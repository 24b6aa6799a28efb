package jail

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestExplainNamesTheCauseAndTheRemedy(t *testing.T) {
	const (
		denied   = "creating namespaces: operation not permitted"
		overlay  = overlayFault + ": invalid argument"
		appArmor = "kernel/apparmor_restrict_unprivileged_userns"
		debian   = "kernel/unprivileged_userns_clone"
	)
	for _, c := range []struct {
		failure        string
		root           bool
		setting, value string
		cause, remedy  string
	}{
		{denied, true, "user/max_user_namespaces", "0", "turned off", "user.max_user_namespaces=30000"},
		{denied, false, debian, "0", "only root", "unprivileged_userns_clone=1"},
		{denied, false, appArmor, "1", "AppArmor restricts", "godel doctor --apparmor"},
		{overlay, false, appArmor, "1", "cannot hold an overlay", "GODEL_HOME"},
		{denied, true, debian, "0", "forbids namespaces", "--privileged"},
		{denied, true, appArmor, "1", "forbids namespaces", "--privileged"},
		{denied, false, "", "", "forbids namespaces", "--privileged"},
	} {
		settings := map[string]string{c.setting: c.value}
		message := explain(errors.New(c.failure), c.root, func(name string) string { return settings[name] })
		for _, part := range []string{c.cause, c.failure, c.remedy} {
			assert.Contains(t, message, part)
		}
	}
}
