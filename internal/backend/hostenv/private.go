package hostenv

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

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

// Covered are the folders that the default template leaves out of the system's.
func (h Host) Covered() []string {
	return slices.Concat(h.Hidden(), slices.DeleteFunc(slices.Clone(privateInSystem), isLinked))
}

// Shown lists the private folders that a sandbox on the default template sees, with the host grant or without.
func (h Host) Shown(granted bool) []string {
	if granted {
		return PrivateDirs
	}
	return h.Shared
}

// shows reports whether a sandbox on the default template that is shown those private folders sees a path.
func shows(shown []string, path string) bool {
	return hosttool.WithinAny(path, shown) || (IsSystemPath(path) && !hosttool.WithinAny(path, privateInSystem))
}

// PrivateMounts show private folders in a jail, with the folder empty in place of any hidden one inside them.
// They come with the workspace, so that one warm pool serves sandboxes with the grant and without.
func (h Host) PrivateMounts(shown []string, empty string) (mounts []jail.Mount) {
	hidden := sync.OnceValue(h.Hidden)
	for _, dir := range shown {
		if isEmpty(dir) || (slices.Contains(privateInSystem, dir) && isLinked(dir)) {
			continue
		}
		source, err := filepath.EvalSymlinks(dir)
		if err != nil || hosttool.WithinAny(source, hidden()) {
			continue
		}
		mounts = append(mounts, jail.Mount{Target: dir, Source: source})
		for _, inner := range hidden() {
			if hosttool.Within(inner, source) && !hosttool.WithinAny(filepath.Dir(inner), hidden()) {
				mounts = append(mounts, cover(dir, source, inner, empty))
			}
		}
	}
	return mounts
}

// cover hides inner, which lies in source, where that is shown as dir. It takes a folder above if the
// jailer, which mounts as the sandbox's user, could not pass that.
func cover(dir, source, inner, empty string) jail.Mount {
	for above := inner; hosttool.Within(above, source); above = filepath.Dir(above) {
		if info, err := os.Stat(above); err == nil && info.Mode()&0o001 == 0 {
			inner = above
		}
	}
	if info, err := os.Stat(inner); err == nil && !info.IsDir() {
		empty = os.DevNull
	}
	return jail.Mount{Target: dir + strings.TrimPrefix(inner, source), Source: empty}
}

// isLinked reports whether a path is missing, or is only another name of some other folder.
func isLinked(path string) bool {
	resolved, _ := filepath.EvalSymlinks(path)
	return resolved != path
}

func isEmpty(dir string) bool {
	folder, err := os.Open(dir)
	if err != nil {
		return true
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(1)
	return len(names) == 0
}
