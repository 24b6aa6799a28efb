package main

import (
	"testing"

	"godel.dev/godel/internal/testkit/contract"
)

func TestContract(t *testing.T) {
	contract.Page(t, "godeld", contract.CommandPage(command()))
	contract.Keep(t, "godeld", contract.CommandPromises(command()))
}
