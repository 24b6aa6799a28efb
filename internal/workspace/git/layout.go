package git

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Layout says where a repository keeps its parts.
type Layout struct {
	// WorkTree is "" for a bare repository.
	WorkTree string
	// GitDir holds HEAD and the index, and CommonDir what linked work trees share.
	GitDir, CommonDir string
	Format            Format
}

// Locate finds the repository whose work tree or git directory is exactly dir, with no process.
func Locate(dir string) (Layout, bool) {
	layout := Layout{WorkTree: dir, GitDir: filepath.Join(dir, ".git"), Format: SHA1}
	if info, err := os.Stat(layout.GitDir); err != nil {
		layout.WorkTree, layout.GitDir = "", dir
	} else if info.Mode().IsRegular() {
		layout.GitDir = follow(layout.GitDir, "gitdir: ")
	}
	layout.CommonDir = layout.GitDir
	if common := follow(filepath.Join(layout.GitDir, "commondir"), ""); common != "" {
		layout.CommonDir = common
	}
	if layout.GitDir == "" || !Exists(layout.GitDir, "HEAD") || !Exists(layout.CommonDir, "refs") {
		return Layout{}, false
	}
	config, _ := os.ReadFile(filepath.Join(layout.CommonDir, "config"))
	for line := range strings.Lines(string(config)) {
		key, value, _ := strings.Cut(line, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		switch {
		case strings.EqualFold(key, "objectformat") && value == string(SHA256):
			layout.Format = SHA256
		case strings.EqualFold(key, "bare") && value == "true" && layout.GitDir == layout.CommonDir:
			layout.WorkTree = ""
		}
	}
	return layout, true
}

// follow returns the folder that a one-line file names, or "".
func follow(file, prefix string) string {
	content, err := os.ReadFile(file)
	target, ok := strings.CutPrefix(strings.TrimRight(string(content), "\r\n"), prefix)
	if err != nil || !ok {
		return ""
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(filepath.Dir(file), target)
	}
	target, _ = filepath.EvalSymlinks(target)
	return target
}

// Exists reports whether anything has the path that the elements make.
func Exists(elements ...string) bool {
	_, err := os.Lstat(filepath.Join(elements...))
	return err == nil
}

// Runner runs git on exactly this repository, whatever its parent folders are.
func (l Layout) Runner() Runner {
	runner := Runner{Dir: l.GitDir, Env: []string{"GIT_DIR=" + l.GitDir}}
	if l.WorkTree != "" {
		runner.Dir = l.WorkTree
		runner.Env = append(runner.Env, "GIT_WORK_TREE="+l.WorkTree)
	}
	return runner
}

// CopyIndex copies the index to path, so that git can change the copy. It reports whether there
// is an index.
func (l Layout) CopyIndex(path string) (bool, error) {
	index, err := os.Open(filepath.Join(l.GitDir, "index"))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer index.Close()
	info, err := index.Stat()
	if err != nil {
		return false, err
	}
	private, err := os.Create(path)
	if err != nil {
		return false, err
	}
	_, err = io.Copy(private, index)
	// From the index's own time, git knows which files may have changed within a clock tick.
	return true, errors.Join(err, private.Close(), os.Chtimes(path, info.ModTime(), info.ModTime()))
}

// Config returns the start of a configuration file for a repository in this format.
func (f Format) Config(bare bool) string {
	config := fmt.Sprintf("[core]\n\tbare = %t\n\tfilemode = true\n", bare)
	if f == SHA256 {
		return config + "\trepositoryformatversion = 1\n[extensions]\n\tobjectformat = sha256\n"
	}
	return config + "\trepositoryformatversion = 0\n"
}

// WriteFiles writes files, named by their path below dir. A name that ends in a slash is a folder.
func WriteFiles(dir string, files map[string]string) error {
	for name, content := range files {
		folder, file := filepath.Split(name)
		if err := os.MkdirAll(filepath.Join(dir, folder), 0o755); err != nil {
			return err
		}
		if file == "" {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// StoreMount is where a confined sandbox sees the objects that its checkout borrows.
const StoreMount = "/run/godel/store"
