package jail

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// A host's /etc holds tokens in files that anyone may read (npmrc, pip.conf, environment), so a
// sandbox gets only what toolchains are known to need.
var (
	// sharedEtcDirs are large or change with each package installed, so they are mounted.
	sharedEtcDirs = []string{"/etc/alternatives", "/etc/ssl/certs"}
	// copiedEtc are patterns below /etc. Only what every user may read is copied.
	copiedEtc = []string{
		"ld.so.cache", "ld.so.conf*", "ld-musl-*", "localtime", "timezone", "locale.alias", "*-release", "debian_version",
		"protocols", "services", "rpc", "gai.conf", "mime.types", "magic*", "shells", "terminfo", "inputrc", "bash.bashrc",
		"manpath.config", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates", "ca-certificates.conf", "crypto-policies",
		"pki/ca-trust/extracted", "pki/tls/certs/ca-bundle*", "pki/tls/cert.pem", "pki/tls/openssl.cnf", "pki/java",
		"java*/*.properties", "java*/*.cfg", "java*/security", "java*/jfr", "java/java-*", "maven/m2.conf", "maven/logging",
		"python3*", "perl", "php", "R", "mono", "texmf", "fonts", "groff", "xml", "sgml", "vim", "clang*", "chromium.d",
	}
)

// EtcPaths lists what the default template takes from the host's /etc.
func EtcPaths() []string { return append(copiedEtcPaths(), sharedEtcDirs...) }

func copiedEtcPaths() (paths []string) {
	for _, pattern := range copiedEtc {
		matches, _ := filepath.Glob("/etc/" + pattern)
		paths = append(paths, matches...)
	}
	return paths
}

const hostname = "sandbox"

var writtenEtc = map[string]string{
	"passwd": fmt.Sprintf("root:x:0:0::/root:/bin/false\n%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
		UserName, UserID, UserHome),
	"group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", UserName, UserID),
	"hostname":      hostname + "\n",
	"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	"resolv.conf":   "nameserver 127.0.0.1\n",
}

// template keeps the copied part of /etc current.
type template struct {
	mutex sync.Mutex
	// copied is when the host's /etc had last changed. Installing a library changes it, by replacing
	// ld.so.cache.
	copied time.Time
}

func (t *template) refresh() error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	info, err := os.Stat("/etc")
	if err != nil || (!t.copied.IsZero() && info.ModTime().Equal(t.copied)) {
		return err
	}
	for name, content := range writtenEtc {
		if err := replaceFile("/etc/"+name, []byte(content), 0o644); err != nil {
			return err
		}
	}
	for _, path := range copiedEtcPaths() {
		if err := filepath.WalkDir(path, copyPublic); err != nil {
			return fmt.Errorf("copying %s: %w", path, err)
		}
	}
	t.copied = info.ModTime()
	return nil
}

func copyPublic(path string, entry fs.DirEntry, walkErr error) error {
	info, err := os.Lstat(path)
	switch {
	case walkErr != nil || err != nil:
		return nil //nolint:nilerr // What the jailer cannot read, a sandbox should not have.
	case entry.IsDir() && (info.Mode()&0o005 != 0o005 || slices.Contains(sharedEtcDirs, path)):
		return fs.SkipDir
	case info.Mode()&fs.ModeSymlink != 0:
		content, err := os.Readlink(path)
		if err != nil {
			return err
		}
		return makeLink(content, stagedSource+path)
	case info.Mode().IsRegular() && info.Mode()&0o004 != 0:
		content, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return replaceFile(path, content, info.Mode().Perm())
	}
	return nil
}

// replaceFile never shows a running sandbox half a file.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	const scratch = "scratch"
	path = stagedSource + path
	if current, err := os.ReadFile(path); err == nil && bytes.Equal(current, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	if err := os.WriteFile(scratch, content, mode); err != nil {
		return err
	}
	return os.Rename(scratch, path)
}
