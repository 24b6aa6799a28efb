package stack

import "godel.dev/godel/internal/store/vault"

// sealer has its key from the secret, so that hosts agree on it. The file outlives a change of the secret.
func (s *Stack) sealer() (*vault.Sealer, error) {
	return vault.NewSealer(s.Home.Path("variables.keys"), s.secret.sum("variables"))
}
