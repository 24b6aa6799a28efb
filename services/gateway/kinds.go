package gateway

import (
	"slices"
	"strings"

	"godel.dev/godel/internal/base/spelling"
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// kindFilter selects the facts of some kinds, or all for none. A kind is a type's name or its first words,
// as exec is of dev.godel.exec.started.v1.
func kindFilter(kinds []string) (selects func(eventType string) bool, err error) {
	facts, selected := eventwire.TypeNames(eventwire.KindFact), map[string]bool{}
	for _, kind := range kinds {
		short, found := strings.TrimPrefix(kind, eventwire.TypePrefix), false
		for _, fact := range facts {
			if strings.HasPrefix(fact+".", eventwire.TypePrefix+short+".") {
				selected[fact], found = true, true
			}
		}
		if !found {
			return nil, unknownKind(short, facts)
		}
	}
	return func(eventType string) bool { return len(kinds) == 0 || selected[eventType] }, nil
}

func unknownKind(kind string, facts []string) error {
	var families, names []string
	for _, fact := range facts {
		name := events.ShortName(fact)
		family, _, _ := strings.Cut(name, ".")
		families, names = append(families, family), append(names, name)
	}
	families = slices.Compact(families)
	if near := spelling.Nearest(strings.TrimSuffix(kind, eventwire.TypeSuffix), slices.Concat(families, names)); near != "" {
		return api.Invalidf("type", "no fact is of the kind %.64q; did you mean %q?", kind, near)
	}
	return api.Invalidf("type", "no fact is of the kind %.64q; the kinds are %s", kind, strings.Join(families, ", "))
}
