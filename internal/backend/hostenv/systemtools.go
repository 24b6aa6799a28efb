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

// systemToolsDir is where an image is shown programs from the host's system folders, whose places it has itself.
const systemToolsDir = "/run/godel/tools"

// runtimeLibraries are those that any image with glibc has.
var runtimeLibraries = []string{"ld-linux", "libc.", "libm.", "libdl.", "libpthread.", "librt.", "libutil.", "libresolv.", "libgcc_s.", "libstdc++."}

// addSystemTools shows an image those of the host's system programs that need nothing else of that system.
// They come last on PATH, so that the image's own win. An interpreter that cannot come is left to the image.
func (h Host) addSystemTools(extras *Extras, programs, interpreters []string) error {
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
		case slices.Contains(interpreters, name):
			continue
		default:
			return api.Invalidf("tool", "%s needs the rest of the host's system, which an image replaces; install it in the template, or with the setup in godel.yaml", program)
		}
		if _, err := hosttool.ResolveOutside("tool", shown, h.state()); err != nil {
			return err
		}
		// A snapshot may keep the link, so another target gets another folder.
		sum := sha256.Sum256([]byte(source))
		bin := fmt.Sprintf("%s/bin-%x", systemToolsDir, sum[:4])
		for _, mount := range []jail.Mount{{Target: systemToolsDir + shown, Source: shown, AsOwner: true}, {Target: bin + "/" + name, Link: systemToolsDir + source}} {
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
