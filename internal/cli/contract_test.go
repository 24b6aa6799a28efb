package cli

import (
	"testing"

	"godel.dev/godel/internal/testkit/contract"
)

func TestContract(t *testing.T) {
	contract.Page(t, "godel", contract.CommandPage(rootCommand()))
	contract.Keep(t, "godel", contract.CommandPromises(rootCommand()))
}
