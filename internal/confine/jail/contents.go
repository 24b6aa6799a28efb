package jail

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

const (
	// PackageStatus says which of Debian's packages the system folders are made of.
	PackageStatus = "/var/lib/dpkg/status"
	// PackagesDir has a jail's copy of it, until those folders can be written.
	PackagesDir = "/etc/.packages"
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

// EtcPaths lists what the default template takes from the host's /etc, and PackageStatus.
func EtcPaths() []string { return append(copiedEtcPaths(), sharedEtcDirs...) }

func copiedEtcPaths() (paths []string) {
	for _, pattern := range copiedEtc {
		matches, _ := filepath.Glob("/etc/" + pattern)
		paths = append(paths, matches...)
	}
	return append(paths, PackageStatus)
}

const hostname = "sandbox"

// WrittenEtc has the files in /etc that are the default template's own.
var WrittenEtc = map[string]string{
	"passwd": fmt.Sprintf("root:x:0:0::/root:/bin/sh\n%s:x:%d:%[2]d::%s:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
		UserName, UserID, UserHome),
	"group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\nnogroup:x:65534:\n", UserName, UserID),
	"hostname":      hostname + "\n",
	"hosts":         "127.0.0.1 localhost " + hostname + "\n::1 localhost\n",
	"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
	"resolv.conf":   "nameserver 127.0.0.1\n",
}

// SudoPath is where the default template has sudo before its system folders can be written.
const SudoPath = "/run/godel/bin/sudo"

// AliasEntries are the lines, by file, for the name of the account that has that home. The first entry
// for an id is the one that names it.
func AliasEntries(home string) map[string]string {
	name := filepath.Base(home)
	return map[string]string{"/etc/passwd": fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", name, UserID, home), "/etc/group": fmt.Sprintf("%s:x:%d:\n", name, UserID)}
}

// MoveHome gives the home in an overlay's upper folder, which nothing has mounted yet, another path in /home.
func MoveHome(upper, home string) error {
	if home == UserHome {
		return nil
	}
	return errors.Join(os.Rename(upper+UserHome, upper+home), os.Symlink(filepath.Base(home), upper+UserHome))
}
