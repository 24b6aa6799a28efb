package netrule_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/wire/netrule"
)

func FuzzRules(f *testing.F) {
	f.Add("*.example.com:443", "internet", "a.example.com", uint16(443))
	f.Add("10.1.0.0/16:5000-5999", "10.0.0.0/8", "::ffff:10.1.0.1", uint16(5000))
	f.Add("[fd00::1]:80", "::/0", "fd00::1", uint16(80))
	f.Add("localhost:8080", "127.0.0.1", "LOCALHOST.", uint16(8080))
	f.Add("label:role=db:5432", "sandbox:*", "db.role.label.internal", uint16(5432))
	f.Add("!203.0.113.0/24", "npm", "registry.npmjs.org", uint16(443))
	f.Fuzz(func(t *testing.T, text, ceilingText, host string, port uint16) {
		target, err := netrule.ParseTarget(host, max(port, 1))
		if err != nil {
			return
		}
		// A refusal suggests this rule.
		own, err := netrule.Parse("allow", []string{target.Rule()})
		require.NoError(t, err)
		_, allowed := own.Match(target)
		require.True(t, allowed, "%s does not allow %s", target.Rule(), target)

		rules, _ := netrule.Parse("allow", []string{text})
		ceiling, _ := netrule.Parse("max_allow", []string{ceilingText})
		require.NoError(t, rules.Within("allow", rules))
		if _, allowed := rules.Match(target); allowed && rules.Within("allow", ceiling) == nil {
			_, allowed = ceiling.Match(target)
			require.True(t, allowed, "the rule is within the ceiling and allows more")
		}
	})
}
