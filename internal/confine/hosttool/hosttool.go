// Package hosttool works out what a program installed on the host needs in order to run in a
// sandbox, without showing the rest of the home folder that it may be installed under.
package hosttool

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Locate returns the absolute paths of a program and of the interpreters that it is run by,
// looking names up in this process's PATH.
func Locate(name string) ([]string, error) {
	var programs []string
	// The kernel follows no more than four interpreters either.
	for ; name != "" && len(programs) < 5; name = Interpreter(programs[len(programs)-1]) {
		path, err := lookPath(name)
		if err != nil && len(programs) > 0 {
			return programs, fmt.Errorf("%s needs %s, which is not installed or not on PATH", programs[len(programs)-1], name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s is not an executable file, or not on PATH", name)
		}
		programs = append(programs, path)
	}
	return programs, nil
}

func lookPath(name string) (string, error) {
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// Interpreter is the name or path of the program that runs a script, or "".
func Interpreter(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head := make([]byte, 256)
	length, _ := file.Read(head)
	line, _, _ := bytes.Cut(head[:length], []byte("\n"))
	rest, isScript := strings.CutPrefix(string(line), "#!")
	words := strings.Fields(rest)
	if !isScript || len(words) == 0 {
		return ""
	}
	if filepath.Base(words[0]) != "env" {
		return words[0]
	}
	for before, word := range words[1:] {
		optionsValue := words[before] == "-u" || words[before] == "-C"
		if !optionsValue && !strings.HasPrefix(word, "-") && !strings.Contains(word, "=") {
			return word
		}
	}
	return ""
}

// Needs are host paths to show at the same place in a sandbox.
type Needs struct {
	// Paths are files and folders. Links are symbolic links that lie outside them, with their targets.
	Paths []string
	Links map[string]string
	// SearchPath goes in front of the sandbox's PATH.
	SearchPath []string
	Env        map[string]string
}

// Add includes the program at an absolute path: each link on the way to it, and the installation
// that it belongs to. A folder that holds one of the private ones is never taken for that.
func (n *Needs) Add(program string, private []string) error {
	if n.Links == nil {
		n.Links, n.Env = map[string]string{}, map[string]string{}
	}
	n.SearchPath = appendNew(n.SearchPath, filepath.Dir(program))
	const maxLinks = 40
	for hop, hops := program, 0; hops < maxLinks; hops++ {
		dir, err := filepath.EvalSymlinks(filepath.Dir(hop))
		if err != nil {
			return err
		}
		if dir != filepath.Dir(hop) {
			n.Links[filepath.Dir(hop)] = dir
		}
		hop = filepath.Join(dir, filepath.Base(hop))
		n.addRustup(hop, private)
		root := n.installation(hop)
		if holdsAny(root, private) {
			root = ""
		}
		target, err := os.Readlink(hop)
		isLink := err == nil
		switch {
		case root != "":
			n.Paths = appendNew(n.Paths, root)
		case isLink:
			n.Links[hop] = target
		default:
			n.Paths = appendNew(n.Paths, hop)
		}
		if !isLink {
			return nil
		}
		if hop = target; !filepath.IsAbs(target) {
			hop = filepath.Join(dir, target)
		}
	}
	return fmt.Errorf("%s is a loop of symbolic links", program)
}

// installation is the folder that a program was installed as a part of, or "" if it stands alone.
func (n *Needs) installation(program string) string {
	if packages := NodeModules(program); packages != "" {
		return packages
	}
	dir := filepath.Dir(program)
	prefix := filepath.Dir(dir)
	if name := filepath.Base(dir); name != "bin" && name != "shims" {
		return ""
	}
	// ~/.local is shared by everything, keyrings included. Only pip's part of it is a program's.
	if filepath.Base(prefix) == ".local" {
		if libraries, _ := filepath.Glob(prefix + "/lib/python*"); strings.Contains(Interpreter(program), "python") {
			n.Paths, n.Env["PYTHONUSERBASE"] = appendNew(n.Paths, libraries...), prefix
		}
		return ""
	}
	for _, sign := range []string{"lib", "libexec", "pkg/tool"} {
		if _, err := os.Stat(filepath.Join(prefix, sign)); err == nil {
			return prefix
		}
	}
	return ""
}

// NodeModules is the outermost folder of npm's packages that a path lies in, or "".
func NodeModules(path string) string {
	const packages = "/node_modules"
	if before, _, found := strings.Cut(path, packages+"/"); found {
		return before + packages
	}
	return ""
}

// Within reports whether path is dir or lies under it. Both must be clean.
func Within(path, dir string) bool {
	return dir != "" && (path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/"))
}

func holdsAny(dir string, paths []string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return Within(path, dir) })
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// WithinAny is Within for several folders.
func WithinAny(path string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return Within(path, dir) })
}
