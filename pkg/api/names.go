package api

import "strings"

// SandboxDigits is how many hex digits follow SandboxPrefix in an id.
const SandboxDigits = 12

// IsSandboxID reports whether text is a whole id, and so neither a name nor a prefix.
func IsSandboxID(text string) bool {
	digits, found := strings.CutPrefix(text, SandboxPrefix)
	return found && len(digits) == SandboxDigits && strings.Trim(digits, "0123456789abcdef") == ""
}

// validateAlias checks the optional name that stands for the id of a sandbox or a snapshot.
func validateAlias(name string) error {
	switch {
	case name == "":
		return nil
	case strings.HasPrefix(name, SnapshotPrefix), strings.HasPrefix(name, SandboxPrefix):
		return Invalidf("name", "%.80q looks like an id; start it otherwise", name)
	}
	return validateName("name", name)
}
