package guest

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// installTrust shows the node's authorities to the programs that read no variable for that. Outside
// guestwire.PublicDir it leaves only references to that folder, so no snapshot gets a certificate.
// Commands run all the same if it fails.
func installTrust(env map[string][]byte, asRoot func(work func())) {
	_ = listNSSDatabase(string(env["HOME"]), string(env["XDG_DATA_HOME"]))
	// The default template has these links already, and is read-only.
	asRoot(func() {
		for link, target := range guestwire.RootLinks {
			if os.MkdirAll(filepath.Dir(link), 0o755) == nil {
				_ = os.Symlink(target, link)
			}
		}
	})
	if linked, err := installJavaStore(findJavaSecurityDirs(env), asRoot); err == nil && !linked {
		// Every JVM reads this, but says so on stderr. What the user has put in it comes later, and wins.
		const options = "JAVA_TOOL_OPTIONS"
		env[options] = bytes.TrimSpace(append([]byte("-Djavax.net.ssl.trustStore="+guestwire.JavaStoreFile+" "), env[options]...))
	}
}

// inWorkspace reports whether a file there would count as the sandbox's work.
func inWorkspace(path string) bool { return strings.HasPrefix(path+"/", api.Workspace+"/") }

// nssModule has NSS open the node's database beside the user's own. NSS passes over it where that is missing.
const nssModule = "library=libsoftokn3.so\nname=Godel\nparameters=configdir='sql:" + guestwire.NSSDir + "' tokenDescription='Godel' flags=readOnly,noKeyDB\n"

// listNSSDatabase is for Chromium's headless shell, which is Playwright's default and reads no policy.
func listNSSDatabase(home, dataHome string) error {
	info, err := os.Stat(home)
	if err != nil || inWorkspace(home) {
		return err
	}
	// Chromium takes the old place if that exists, so making it would hide a database in the new one.
	dir, newer := filepath.Join(home, ".pki/nssdb"), filepath.Join(cmp.Or(dataHome, filepath.Join(home, ".local/share")), "pki/nssdb")
	if !exists(dir) && exists(newer) {
		dir = newer
	}
	list := filepath.Join(dir, "pkcs11.txt")
	modules, err := readRegular(list)
	if (err != nil && !errors.Is(err, fs.ErrNotExist)) || bytes.Contains(modules, []byte(nssModule)) {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	// A blank line ends a module.
	err = os.WriteFile(list, bytes.TrimLeft(slices.Concat(bytes.TrimSpace(modules), []byte("\n\n"+nssModule+"\n")), "\n"), 0o600)
	owner := info.Sys().(*syscall.Stat_t)
	for _, made := range []string{filepath.Dir(dir), dir, list} {
		err = errors.Join(err, os.Lchown(made, int(owner.Uid), int(owner.Gid)))
	}
	return err
}

// Where packages, images and version managers put JDKs.
var (
	systemJDKs = []string{"/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*", "/usr/local/*jdk*", "/opt/java/*", "/opt/*jdk*"}
	homeJDKs   = []string{".sdkman/candidates/java/*", ".gradle/jdks/*", ".jdks/*", ".asdf/installs/java/*", ".local/share/mise/installs/java/*"}
)

// findJavaSecurityDirs returns the folder in which each JDK has its cacerts.
func findJavaSecurityDirs(env map[string][]byte) (dirs []string) {
	patterns := slices.Clone(systemJDKs)
	for _, pattern := range homeJDKs {
		patterns = append(patterns, filepath.Join(string(env["HOME"]), pattern))
	}
	homes := []string{string(env["JAVA_HOME"])}
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(pattern)
		homes = append(homes, matches...)
	}
	for _, dir := range filepath.SplitList(string(env["PATH"])) {
		if java, err := filepath.EvalSymlinks(filepath.Join(dir, "java")); err == nil {
			homes = append(homes, filepath.Dir(filepath.Dir(java)))
		}
	}
	for _, home := range homes {
		for _, below := range []string{"lib/security", "jre/lib/security"} {
			dir, err := filepath.EvalSymlinks(filepath.Join(home, below))
			if err == nil && filepath.IsAbs(dir) && !slices.Contains(dirs, dir) && exists(filepath.Join(dir, "cacerts")) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// installJavaStore writes the store, and links to it as each JDK's jssecacerts. Java prefers that file to
// cacerts, and goes back to cacerts where the link leads nowhere. linked says that there are JDKs and all have the link.
func installJavaStore(securityDirs []string, asRoot func(work func())) (linked bool, err error) {
	bundle, err := readRegular(guestwire.BundleFile)
	if err != nil {
		return false, err
	}
	var certificates [][]byte
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		certificates = append(certificates, block.Bytes)
	}
	linked = len(securityDirs) > 0
	// A distribution's JDKs share one store.
	stores := map[string]bool{}
	for _, dir := range securityDirs {
		link, own := filepath.Join(dir, "jssecacerts"), filepath.Join(dir, "cacerts")
		if target, _ := os.Readlink(link); target != guestwire.JavaStoreFile {
			if exists(link) {
				own = link
			}
			asRoot(func() { linked = !inWorkspace(dir) && os.Symlink(guestwire.JavaStoreFile, link) == nil && linked })
		}
		own, _ = filepath.EvalSymlinks(own)
		stores[own] = true
	}
	for path := range stores {
		store, _ := readRegular(path)
		certificates = append(certificates, certificatesInKeystore(store)...)
	}
	return linked, writePrivateFile(guestwire.JavaStoreFile, bytes.NewReader(encodeKeystore(certificates)))
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// readRegular does not wait for a pipe, or read a file that is too large to be what its name says.
func readRegular(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > 16<<20 {
		return nil, fs.ErrInvalid
	}
	return os.ReadFile(path)
}
