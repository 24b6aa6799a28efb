package egress

import (
	"strings"

	"godel.dev/godel/internal/wire/guestwire"
)

// Environment points a sandbox's programs at the proxy, for all but the sandbox's own loopback.
func Environment() map[string]string {
	const proxy = "http://" + guestwire.ProxyAddress
	env := map[string]string{}
	for name, value := range map[string]string{"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": "localhost,.localhost,127.0.0.1,::1,0.0.0.0,sandbox"} {
		env[name], env[strings.ToLower(name)] = value, value
	}
	return env
}
