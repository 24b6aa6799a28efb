package git

import (
	"io/fs"
	"os"
)

// HasPromisorPacks reports whether a folder of objects is a partial clone's: what its promisor packs
// refer to may be missing.
func HasPromisorPacks(objects string) bool {
	markers, _ := fs.Glob(os.DirFS(objects), "pack/*.promisor")
	return len(markers) > 0
}

// PromisorConfig makes git take a repository for a partial clone that has nowhere to fetch from.
const PromisorConfig = "[extensions]\n\tpartialClone = godel-nowhere\n"

// Offline returns a copy of r that fetches nothing. In a partial clone, any command that meets a
// missing object would otherwise call a server with the user's credentials, and write to the repository.
func (r Runner) Offline() Runner {
	// Git before 2.39.4 knows only the second.
	return r.WithEnv("GIT_NO_LAZY_FETCH=1", "GIT_ALLOW_PROTOCOL=")
}

// OfflineCommand is Offline for a command line, such as the one that serves a fetch from a path.
const OfflineCommand = "GIT_NO_LAZY_FETCH=1 GIT_ALLOW_PROTOCOL= git"
