// Package hostenv works out what a sandbox on the driver's own host is given: its variables, trees,
// mounts, tools and volumes. The jail and the microVM share it, so that both look the same inside.
package hostenv

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/base/account"
	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/driver"
)

// TemplateEnv is the environment on the default template, with the private folders that are shown.
func TemplateEnv(toolPath []string, shown ...string) map[string]string {
	return map[string]string{
		"HOME": jail.UserHome, "USER": jail.UserName, "LOGNAME": jail.UserName, "LANG": "C.UTF-8",
		"PATH": joinPath(toolPath, []string{jail.UserHome + "/.local/bin", filepath.Dir(jail.SudoPath)}, systemPath(shown)),
	}
}

var standardPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

// systemPath keeps the part of the driver's PATH that a sandbox can see, such as /usr/local/go/bin.
func systemPath(shown []string) []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !shows(shown, dir) })
	return append(dirs, standardPath...)
}

// IsSystemPath reports whether a path is in the folders that the default template is made of.
func IsSystemPath(path string) bool { return hosttool.WithinAny(path, jail.SystemDirs) }

func joinPath(lists ...[]string) string {
	var dirs []string
	for _, dir := range slices.Concat(lists...) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}

// ImageEnv is what lies below an image's own variables.
func ImageEnv(layers []string, user int, toolPath []string) map[string]string {
	env := map[string]string{"PATH": joinPath(toolPath, standardPath), "HOME": driver.HomePath}
	if entry, _ := (account.Tables{Passwd: topmostPasswd(layers)}).Resolve(strconv.Itoa(user)); entry.Name != "" {
		if env["USER"], env["LOGNAME"] = entry.Name, entry.Name; filepath.IsAbs(entry.Home) {
			env["HOME"] = entry.Home
		}
	}
	// The caller's git identity is in HomePath, whichever home the user has.
	env["GIT_CONFIG_SYSTEM"] = driver.HomePath + "/.gitconfig"
	return env
}

// ImageGitConfig stands in for the system's file, and so has to include it.
func ImageGitConfig(identity string) string { return "[include]\n\tpath = /etc/gitconfig\n" + identity }

func topmostPasswd(layers []string) string {
	for _, layer := range layers {
		if content, found := readPasswd(layer); found {
			return content
		}
	}
	return ""
}

func readPasswd(layer string) (content string, found bool) {
	const path, maxSize = "etc/passwd", 1 << 20
	root, err := os.OpenRoot(layer)
	if err != nil {
		return "", false
	}
	defer root.Close()
	if info, err := root.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return "", err == nil
	}
	file, err := root.Open(path)
	if err != nil {
		return "", true
	}
	defer file.Close()
	read, _ := io.ReadAll(io.LimitReader(file, maxSize))
	return string(read), true
}

// HostPath is the PATH of a sandbox that sees all of the host.
func HostPath(toolPath []string) string {
	return joinPath(toolPath, filepath.SplitList(os.Getenv("PATH")), standardPath)
}
