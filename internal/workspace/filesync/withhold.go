package filesync

import "slices"

// An agent could get at a local .env by deleting the line that ignores it. So before an ignore file
// is changed from the sandbox, all that is ignored is noted, and what then comes to light is withheld.

func (s *Session) withholdIgnored(pairs []*pair, changes []change) error {
	if !slices.ContainsFunc(changes, func(c change) bool { return isIgnoreFile(c.path) }) {
		return nil
	}
	for _, p := range pairs {
		if p.now[local].kind == ignored || p.receiveOnly {
			s.base.withheld[p.path], s.unsaved = true, true
		}
	}
	return s.save()
}

// reviewWithheld forgets the paths that are gone, or that a rule still ignores.
func (s *Session) reviewWithheld(found listing) {
	if len(s.base.withheld) == 0 {
		return
	}
	kinds := map[string]kind{}
	for _, each := range found.entries {
		kinds[each.path] = each.kind
	}
	for name := range s.base.withheld {
		nearest := name
		for nearest != "" && kinds[nearest] == absent {
			nearest = parentOf(nearest)
		}
		// Nothing is known of what is below a folder that was not listed.
		if gone := nearest != name && kinds[nearest] != ignored && kinds[nearest] != unreadable; gone || kinds[name] == ignored || found.excluded[name] {
			delete(s.base.withheld, name)
			s.unsaved = true
		}
	}
}
