package egress

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/wire/netrule"
)

func TestAnExceptionNarrowsOnlyInternet(t *testing.T) {
	address := netip.MustParseAddr("44.0.0.1")
	for rules, allowed := range map[string]bool{
		"internet !44.0.0.0/24": false, "internet !44.0.0.1:80": false, "!45.0.0.0/8": false,
		"internet !44.0.0.1:81": true, "internet !45.0.0.0/8": true, "internet !44.0.0.0/24 a.test": true, "internet !44.0.0.0/24 44.0.0.1": true,
	} {
		parsed, err := Policy{Allow: strings.Fields(rules)}.parse()
		require.NoError(t, err)
		way := route{target: netrule.Target{Name: "a.test", Port: 80}, addresses: []netip.Addr{address}}
		assert.Equal(t, allowed, way.evaluate(parsed, node{}) == nil, rules)
	}
	for _, rule := range []string{"!example.com", "!internet", "!!44.0.0.1", "!"} {
		_, err := netrule.Parse("allow", []string{rule})
		assert.Error(t, err, rule)
	}
}
