// Package version says which build of Godel this is.
package version

import "runtime/debug"

// stamp is set by the Makefile.
var stamp string

// String is the version of the running program.
func String() string {
	if stamp != "" {
		return stamp
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
