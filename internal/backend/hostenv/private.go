package hostenv

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
)

// privateInSystem are the folders among the system's in which hosts keep their own settings, sources and data.
var privateInSystem = []string{"/usr/etc", "/usr/src", "/usr/local/etc", "/usr/local/src", "/usr/local/var", "/usr/local/www"}

// PrivateDirs are shown only to sandboxes with the host grant, unless the operator shares them.
var PrivateDirs = append([]string{jail.OptDir}, privateInSystem...)

// ParseShared reads the operator's list of the private folders that every sandbox may see.
func ParseShared(list string) (shared []string, err error) {
	for entry := range strings.FieldsFuncSeq(list, func(letter rune) bool { return letter == ',' }) {
		dir := filepath.Clean(strings.TrimSpace(entry))
		if !hosttool.Within(dir, jail.OptDir) && !slices.Contains(privateInSystem, dir) {
			return nil, fmt.Errorf("%q is neither a folder in %s nor one of %s", entry, jail.OptDir, strings.Join(PrivateDirs, ", "))
		}
		if info, err := os.Stat(dir); err != nil {
			return nil, err
		} else if !info.IsDir() {
			return nil, fmt.Errorf("%s is not a folder", dir)
		}
		shared = append(shared, dir)
	}
	return shared, nil
}
