package hostenv

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
)

// relocatedDir is where an image is shown the host's programs whose own places it has a use for, such as /usr/bin.
const relocatedDir = "/run/godel/tools"

// runtimeLibraries are those that any image with glibc has.
var runtimeLibraries = []string{"ld-linux", "libc.", "libm.", "libdl.", "libpthread.", "librt.", "libutil.", "libresolv.", "libgcc_s.", "libstdc++."}

// relocateTools shows an image programs that work from any place and need nothing of the host's system. They come
// last on PATH, so that the image's own win. Any other is an error unless its name is optional, as an interpreter's is.
func (h Host) relocateTools(extras *Extras, programs, optional []string) error {
	for _, program := range programs {
		source, err := filepath.EvalSymlinks(program)
		if err != nil {
			return api.Invalidf("tool", "%v", err)
		}
		name, shown := filepath.Base(program), hosttool.NodeModules(source)
		switch {
		case shown != "":
		case standsAlone(source):
			shown = source
		case slices.Contains(optional, name):
			continue
		default:
			return api.Invalidf("tool", "%s needs the rest of the host's system, which an image replaces; install it in the template, or with the setup in godel.yaml", program)
		}
		if _, err := hosttool.ResolveOutside("tool", shown, h.state()); err != nil {
			return err
		}
		// A snapshot may keep the link, so another target gets another folder.
		sum := sha256.Sum256([]byte(source))
		bin := fmt.Sprintf("%s/bin-%x", relocatedDir, sum[:4])
		for _, mount := range []jail.Mount{{Target: relocatedDir + shown, Source: shown, AsOwner: true}, {Target: bin + "/" + name, Link: relocatedDir + source}} {
			if !slices.ContainsFunc(extras.Mounts, func(other jail.Mount) bool { return other.Target == mount.Target }) {
				extras.Mounts = append(extras.Mounts, mount)
			}
		}
		extras.Tools.SearchPath = slices.Concat(extras.Tools.SearchPath, standardPath, []string{bin})
	}
	return nil
}

// standsAlone reports whether a program is static, or needs only the runtimes of C and C++.
func standsAlone(program string) bool {
	file, err := elf.Open(program)
	if err != nil {
		return false
	}
	defer file.Close()
	needed, err := file.ImportedLibraries()
	return err == nil && !slices.ContainsFunc(needed, func(library string) bool {
		return !slices.ContainsFunc(runtimeLibraries, func(prefix string) bool { return strings.HasPrefix(library, prefix) })
	})
}
