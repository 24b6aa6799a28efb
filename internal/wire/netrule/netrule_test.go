package netrule_test

import (
	"flag"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/wire/netrule"
	"godel.dev/godel/pkg/api"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func parse(t require.TestingT, texts string) netrule.Rules {
	rules, err := netrule.Parse("allow", strings.Fields(texts))
	require.NoError(t, err)
	return rules
}

func allows(t require.TestingT, rules netrule.Rules, host string, port uint16) bool {
	target, err := netrule.ParseTarget(host, port)
	require.NoError(t, err)
	_, found := rules.Match(target)
	return found
}

func TestMatch(t *testing.T) {
	for _, c := range []struct {
		rule    string
		port    uint16
		yes, no string
	}{
		{"Example.com", 22, "example.com EXAMPLE.com.", "www.example.com badexample.com example.com.evil.test"},
		{"*.example.com:443", 443, "a.example.com a.b.example.com", "example.com badexample.com"},
		{"example.com:443", 80, "", "example.com"},
		{"example.com:443", 0, "example.com", "example.org"},
		{"example.com:8000-8010", 8010, "example.com", ""},
		{"example.com:8000-8010", 8011, "", "example.com"},
		{"db. cache:1", 1, "db cache", "db.example.com"},
		{"10.1.0.0/16:1", 1, "10.1.2.3 ::ffff:10.1.2.3", "10.2.0.1 example.com"},
		{"[fd00::1]:1 fd11::/16:1 [fd12::/16]:1 fd13::1", 1, "fd00::1 fd11::5 fd12::5 fd13::1", "fd00::2"},
		{"localhost:1", 1, "127.0.0.1 ::1 localhost host.godel.internal", "127.0.0.2"},
		{"internet", 1, "example.com 8.8.8.8 2606:4700::1", "localhost a.sandbox.godel.internal"},
		{"*.internal", 1, "db.internal", "a.sandbox.godel.internal host.godel.internal"},
		{"169.254.0.0/16 100.64.0.0/10 fd00::/8", 80, "169.254.1.1 100.100.100.100 fd00::1", "169.254.169.254 100.100.100.200 fd00:ec2::254"},
		{"169.254.169.254", 80, "169.254.169.254", ""},
		{"sandbox:a:1 label:role=db:1", 1, "a.sandbox.godel.internal db.role.label.godel.internal", "b.sandbox.godel.internal web.role.label.godel.internal"},
		{"sandbox:*", 1, "a.sandbox.godel.internal db.role.label.godel.internal", "host.godel.internal example.com"},
		{"packages", 443, "registry.npmjs.org files.pythonhosted.org nodejs.org downloads.gradle.org", "github.com storage.googleapis.com"},
		{"gradle", 443, "repo.maven.apache.org services.gradle.org github.com release-assets.githubusercontent.com", "api.github.com"},
		{"claude-code codex", 443, "api.anthropic.com platform.claude.com api.openai.com chatgpt.com auth.openai.com", ""},
		{"models", 443, "api.anthropic.com api.openai.com", "platform.claude.com chatgpt.com"},
	} {
		for host := range strings.FieldsSeq(c.yes) {
			assert.True(t, allows(t, parse(t, c.rule), host, c.port), "%s should allow %s", c.rule, host)
		}
		for host := range strings.FieldsSeq(c.no) {
			assert.False(t, allows(t, parse(t, c.rule), host, c.port), "%s should not allow %s", c.rule, host)
		}
	}
	parse(t, strings.Join(netrule.Presets(), " "))
}

func TestOverlaps(t *testing.T) {
	for binding, c := range map[string]struct{ yes, no string }{
		"api.example.com":       {"internet api.example.com:443 *.example.com", "example.com *.api.example.com 8.8.8.8 sandbox:* !8.8.8.8"},
		"*.example.com:443-444": {"internet:443 a.example.com *.a.example.com:444-500 *.com", "example.com a.example.com:80 internet:445"},
		"github":                {"git github.com:22 internet", "packages"},
		"host.godel.internal":   {"localhost:8080 127.0.0.1", "internet *.internal"},
		"10.0.0.1":              {"10.0.0.0/8 10.0.0.1:1", "internet 0.0.0.0/0 10.0.0.2"},
	} {
		for want, rules := range map[bool]string{true: c.yes, false: c.no} {
			for rule := range strings.FieldsSeq(rules) {
				assert.Equal(t, want, parse(t, binding).Overlaps(parse(t, rule)), "%s and %s", binding, rule)
			}
		}
	}
}

func TestGuardedAddressesNeedARuleThatNamesThem(t *testing.T) {
	wide := parse(t, "internet 0.0.0.0/0 ::/0 0.0.0.0/1 128.0.0.0/1 2000::/3")
	for host := range strings.FieldsSeq(`127.0.0.1 127.9.9.9 0.0.0.0 10.0.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.64.0.1 168.63.129.16
		224.0.0.1 255.255.255.255 198.18.0.1 ::1 :: ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0:7f00:1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1::
		2001::1 fe80::1 fd00:ec2::254 ff02::1 100::1`) {
		assert.NotEmpty(t, netrule.Guarded(netip.MustParseAddr(host)), host)
		assert.False(t, allows(t, wide, host, 80), host)
		assert.True(t, allows(t, parse(t, netip.MustParseAddr(host).Unmap().String()), host, 80), host)
	}
	for _, host := range []string{"172.32.0.1", "100.128.0.1", "::ffff:8.8.8.8", "2a00::1"} {
		assert.Empty(t, netrule.Guarded(netip.MustParseAddr(host)), host)
	}
	for _, host := range []string{"64:ff9b::a00:1", "2002:a00:1::5"} {
		inner, _ := netrule.Embedded(netip.MustParseAddr(host))
		assert.Equal(t, "10.0.0.1", inner.String())
	}
}

func TestBadRulesSayWhy(t *testing.T) {
	for text, why := range map[string]string{
		"": "empty", "https://example.com": "URL", "a.com,b.com": "by itself", "example.com/path": "no path", "a*.com": "first part",
		"example.com:0": "port", "example.com:9-1": "rising", "example.com:65536": "port", "example.com:": "port", "npn": "presets", "npm:80": "own ports",
		"10.0.0.1/8": "10.0.0.0/8", "10.0.0": "address", "::ffff:10.0.0.1": "write 10.0.0.1", "fe80::1%eth0": "address", "bücher.de": "xn--", ".example.com": "name",
		"sandbox:a": "sandbox:ID:PORT", "label:role:80": "KEY=VALUE", "label:Role=db:80": "lower-case", "a.sandbox.godel.internal": "link", "[::1": "address",
	} {
		_, err := netrule.Parse("allow", []string{text})
		assert.True(t, api.HasCode(err, api.CodeInvalid), text)
		assert.ErrorContains(t, err, why, text)
	}
	for _, host := range []string{"", "2130706433", "0x7f000001", "127.1", "0177.0.0.1", "a b", "fe80::1%lo", "x.godel.internal", "\u212a.com"} {
		_, err := netrule.ParseTarget(host, 80)
		assert.Error(t, err, host)
	}
	for _, text := range []string{"internet", "*.com", "10.0.0.0/8", "sandbox:a:80"} {
		_, err := netrule.ParseBinding("hosts", []string{"example.com", text})
		assert.ErrorContains(t, err, "choose who gets the secret", text)
	}
}

func TestWithin(t *testing.T) {
	for ceiling, c := range map[string]struct{ yes, no string }{
		"internet":                  {"npm *.example.com 8.8.8.0/24 0.0.0.0/0 internet:443", "localhost 10.0.0.0/8 sandbox:a:1 ::/8"},
		"*.example.com:443":         {"a.example.com:443 *.a.example.com:443 *.example.com:443", "a.example.com example.com:443 internet:443"},
		"a.com:1-5 a.com:6-9":       {"a.com:2-8", "a.com:2-10 *.a.com:2"},
		"169.254.0.0/16 10.0.0.0/8": {"10.1.0.0/16 169.254.0.0/16", "169.254.169.254 10.0.0.0/7"},
		"packages sandbox:*":        {"npm pypi.org:443 label:a=b:1", "github pypi.org"},
		"":                          {"", "example.com"},
	} {
		assert.NoError(t, parse(t, c.yes).Within("allow", parse(t, ceiling)))
		for text := range strings.FieldsSeq(c.no) {
			err := parse(t, text).Within("allow", parse(t, ceiling))
			assert.True(t, api.HasCode(err, api.CodeForbidden), "%s within %s", text, ceiling)
		}
	}
}

func TestARuleWithinACeilingAllowsNoMore(t *testing.T) {
	places := strings.Fields(`internet a.com *.a.com b.a.com *.b.a.com *.internal 0.0.0.0/0 8.0.0.0/6 10.0.0.0/8 10.1.0.0/16 169.254.0.0/16
		169.254.169.254 localhost ::/0 fc00::/7 fd00:ec2::/32 4000::/2 sandbox:* sandbox:a`)
	hosts := strings.Fields(`a.com b.a.com c.b.a.com db db.internal 8.8.8.8 10.1.1.1 10.2.2.2 169.254.1.1 169.254.169.254 127.0.0.1 ::1
		2a00::1 4000::1 fd00::1 fd00:ec2::254 a.sandbox.godel.internal b.sandbox.godel.internal`)
	rule := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom(places).Draw(t, "place") + rapid.SampledFrom([]string{":*", ":1", ":1-2", ":2-3"}).Draw(t, "ports")
	})
	rapid.Check(t, func(t *rapid.T) {
		ceiling := parse(t, strings.Join(rapid.SliceOfN(rule, 1, 6).Draw(t, "ceiling"), " "))
		for _, text := range rapid.SliceOfN(rule, 10, 10).Draw(t, "rules") {
			rules := parse(t, text)
			for _, host := range hosts {
				for port := uint16(1); port <= 4 && rules.Within("allow", ceiling) == nil; port++ {
					require.False(t, allows(t, rules, host, port) && !allows(t, ceiling, host, port), "%s lets %s:%d through", text, host, port)
				}
			}
		}
	})
}

func TestATargetsOwnRuleAllowsIt(t *testing.T) {
	for _, host := range []string{"example.com", "npm", "sandbox", "10.0.0.1", "fd00::1", "a.sandbox.godel.internal", "db.role.label.godel.internal"} {
		target, err := netrule.ParseTarget(host, 80)
		require.NoError(t, err)
		assert.True(t, allows(t, parse(t, target.Rule()), host, 80), target.Rule())
	}
}
