package mask

import "slices"

// ordinary are the variables that shells, terminals and SDKs set for every command. Their values are
// common words, and no secrets.
var ordinary = []string{"HOME", "USER", "LOGNAME", "PWD", "TERM", "LANG", "LC_ALL", "E2B_SANDBOX", "E2B_TEMPLATE_ID"}

// Variables returns the values of variables as secrets.
func Variables(env map[string]string) (secrets []Secret) {
	for name, value := range env {
		if !slices.Contains(ordinary, name) {
			secrets = append(secrets, Secret{Value: []byte(value), Replacement: "***"})
		}
	}
	return secrets
}
