package egress_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/pkg/api"
)

func TestHeadersAreSetForTheirHostsOnly(t *testing.T) {
	policy := allow("internet")
	for _, host := range []string{"api.example.test", "other.example.test"} {
		policy.Headers = append(policy.Headers, api.Header{Host: host, Name: "Authorization", Value: "Bearer " + api.SecretReference("KEY")})
	}
	u := newUser(t, policy)
	assert.NotContains(t, u.get("https://api.example.test/echo", "its own"), planted)
	assert.Equal(t, "Bearer "+planted, u.lastCredentials())
	for _, address := range []string{"https://other.example.test/hello", "http://api.example.test/hello"} {
		assert.Contains(t, u.get(address, "its own"), "it is bound to other hosts, or to HTTPS")
	}
	assert.NoError(t, u.sandbox.SetPolicy(allow("internet")))
	u.get("https://api.example.test/hello", "its own")
	assert.Equal(t, "its own", u.lastCredentials())
}
