package hosttest

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"
)

// tierVariable names the highest tier that runs.
const tierVariable = "GODEL_TEST_TIER"

// Tier says how often a test is worth its time. A run of one tier includes those before it.
type Tier string

const (
	// Quick is the default, for tests and for runs. `make test` runs it.
	Quick Tier = "quick"
	// CI is for what every change must pass, but is too slow for every edit. .ci/run runs it.
	CI Tier = "ci"
	// All is for the rest. `make test-all` runs it.
	All Tier = "all"
)

var (
	tiers = []Tier{Quick, CI, All}
	// chosen is read before a test can change the environment.
	chosen = Tier(cmp.Or(os.Getenv(tierVariable), string(Quick)))
)

// Runs reports whether this run includes a tier. It lets TestMain leave out costly set-up.
func Runs(tier Tier) bool {
	if !slices.Contains(tiers, chosen) {
		panic(fmt.Sprintf("%s is %q, but must be one of %q", tierVariable, chosen, tiers))
	}
	return slices.Index(tiers, tier) <= slices.Index(tiers, chosen)
}

// Slow skips a test unless this run includes its tier. Call it before anything else.
func Slow(t testing.TB, tier Tier) {
	t.Helper()
	if !Runs(tier) {
		t.Skipf("slow: set %s=%s to run it", tierVariable, tier)
	}
}
