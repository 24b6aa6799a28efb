// Package hostsystem works out what the default template's system folders hold once they can be written,
// beside the host's programs: accounts, and on Debian and its kin what apt needs to install more.
//
// A host's /etc and /var have secrets in files that anyone may read. So nothing is taken from them but what
// is known to be the same on every host with those packages.
package hostsystem

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/wire/guestwire"
)

// File is a folder, a link or a plain file.
type File struct {
	// Mode has the type too, as stat gives it.
	Mode        uint32
	User, Group int
	// Source is the host's file with the content. Without one that is Content, which is also a link's target.
	Source, Content string
}

// Files are by absolute path. The folders above each are there too.
type Files map[string]File

// Paths has parents before their children.
func (f Files) Paths() []string { return slices.Sorted(maps.Keys(f)) }

// Add puts a file at a path, and root's folders above it where there are none.
func (f Files) Add(name string, file File) {
	f[name] = file
	for dir := path.Dir(name); dir != "/" && f[dir].Mode == 0; dir = path.Dir(dir) {
		f[dir] = File{Mode: syscall.S_IFDIR | 0o755}
	}
}

func (f Files) addFolder(name string, mode uint32) { f.Add(name, File{Mode: syscall.S_IFDIR | mode}) }

func (f Files) addText(name, content string, mode uint32) {
	f.Add(name, File{Mode: syscall.S_IFREG | mode, Content: content})
}

func (f Files) addLink(name, target string) {
	f.Add(name, File{Mode: syscall.S_IFLNK | 0o777, Content: target})
}

// firstPerson is where the ids of a host's people begin. Those below belong to its packages.
const firstPerson = 1000

// Owner is whose a file of the host is in a sandbox. One of a person's becomes root's, and so must lose its set-id bits.
func Owner(uid, gid uint32) (user, group int, ofSystem bool) {
	if uid >= firstPerson || gid >= firstPerson {
		return 0, 0, false
	}
	return int(uid), int(gid), true
}

// describe returns a file of the host, and whether every user may read it.
func describe(name string) (file File, public bool) {
	var stat syscall.Stat_t
	if syscall.Lstat(name, &stat) != nil {
		return file, false
	}
	file.Mode = uint32(stat.Mode) //nolint:unconvert // 16 bits on macOS
	var ofSystem bool
	if file.User, file.Group, ofSystem = Owner(stat.Uid, stat.Gid); !ofSystem {
		file.Mode &^= syscall.S_ISUID | syscall.S_ISGID
	}
	switch file.Mode & syscall.S_IFMT {
	case syscall.S_IFDIR:
		return file, file.Mode&0o005 == 0o005
	case syscall.S_IFREG:
		file.Source = name
		return file, file.Mode&0o004 != 0
	case syscall.S_IFLNK:
		file.Content, _ = os.Readlink(name)
		return file, true
	}
	return File{}, false
}

// addPublic adds what every user may read at and below a path of the host.
func (f Files) addPublic(top string) {
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, _ error) error {
		if file, public := describe(name); public {
			f.Add(name, file)
		} else if entry != nil && entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

var varLinks = map[string]string{"/var/run": "/run", "/var/lock": "/run/lock", "/var/tmp": "/tmp"}

func (f Files) addVar() {
	for _, dir := range []string{"cache", "lib", "local", "log", "mail", "opt", "spool"} {
		f.addFolder("/var/"+dir, 0o755)
	}
	for name, target := range varLinks {
		f.addLink(name, target)
	}
}

// Root is the lowest layer of the default template's root, but for the folders of a sandbox's own. guest is the path
// of godel-guest, or "" for a mount point in the place of sudo.
func Root(guest string) Files {
	files := Files{}
	for _, dir := range []string{"/dev", "/etc", "/media", "/mnt", "/opt", "/proc", "/srv", "/sys", "/run/godel/git"} {
		files.addFolder(dir, 0o755)
	}
	for _, dir := range jail.SystemDirs {
		if file, _ := describe(dir); file.Mode != 0 {
			files.Add(dir, File{Mode: file.Mode, Content: file.Content})
		}
	}
	// The sandbox's user has to pass it to reach a tool or a mount from the home of the host's root.
	files.addFolder("/root", 0o711)
	files.addVar()
	files.addLink(dpkgDir, jail.PackagesDir)
	files.Add(jail.SudoPath, File{Mode: syscall.S_IFREG | syscall.S_ISUID | 0o755, Source: guest})
	// The sandbox's user starts its servers itself, and they expect to find their folders.
	files.addFolder("/run", 0o1777)
	files.addFolder("/run/lock", 0o1777)
	// Another Godel's E2B backend sets its guest up in these, as the sandbox's user.
	for _, dir := range []string{"/run/godel", "/run/godel/store"} {
		files.Add(dir, File{Mode: syscall.S_IFDIR | 0o755, User: jail.UserID, Group: jail.UserID})
	}
	rules, _ := filepath.Glob("/usr/lib/tmpfiles.d/*.conf")
	for _, name := range rules {
		for line := range strings.Lines(readPublic(name)) {
			const kind, where, user = 0, 1, 3
			fields := strings.Fields(line)
			if len(fields) <= user || !strings.EqualFold(fields[kind], "d") || fields[user] == "root" || fields[user] == "-" {
				continue
			}
			if dir := strings.TrimPrefix(path.Clean(fields[where]), "/var"); path.Dir(dir) == "/run" && !strings.Contains(dir, "%") && files[dir].Mode == 0 {
				files.addFolder(dir, 0o1777)
			}
		}
	}
	return files
}

func readPublic(name string) string {
	if _, public := describe(name); !public {
		return ""
	}
	content, _ := os.ReadFile(name)
	return string(content)
}

// System is what lies in /etc and /var, and over the host's /usr. It takes some tenths of a second.
func System() Files {
	files := Files{}
	files.addFolder("/opt", 0o755)
	addPackages(files)
	for _, name := range jail.EtcPaths() {
		files.addPublic(name)
	}
	for name, content := range jail.WrittenEtc {
		files.addText("/etc/"+name, content, 0o644)
	}
	files.addVar()
	for name, target := range Links() {
		files.addLink(name, target)
	}
	files.addLink("/etc/mtab", "/proc/self/mounts")
	files.addLink("/usr/bin/sudo", jail.SudoPath)
	// This is for the real sudo, if somebody installs it.
	files.addText("/etc/sudoers.d/godel", fmt.Sprintf("Defaults !env_reset\n#%d ALL=(ALL:ALL) NOPASSWD: ALL\n", jail.UserID), 0o440)
	// The proxy is on the sandbox's loopback, which a container does not share. Its connections get out without.
	files.addText("/etc/containers/containers.conf.d/godel.conf", "[containers]\nhttp_proxy = false\n", 0o644)
	addAccounts(files)
	return files
}

// Links lead the host's browsers and JDKs to the node's authorities, in a sandbox that has those.
func Links() map[string]string {
	links := maps.Clone(guestwire.RootLinks)
	stores, _ := filepath.Glob("/usr/lib*/jvm/*/lib/security/cacerts")
	for _, store := range stores {
		dir, _ := filepath.EvalSymlinks(path.Dir(store))
		if own, _ := describe(dir + "/jssecacerts"); strings.HasPrefix(dir, "/usr/") && own.Mode == 0 {
			links[dir+"/jssecacerts"] = guestwire.JavaStoreFile
		}
	}
	return links
}

// DropPackageLists takes out what apt has fetched, which on most hosts changes every day.
func (f Files) DropPackageLists() {
	maps.DeleteFunc(f, func(name string, _ File) bool { return path.Dir(name) == aptLists })
}

// addAccounts keeps those that packages have made, whose files and rules name them.
func addAccounts(files Files) {
	const name, id, group, home, shell = 0, 2, 3, 5, 6
	ofPackages := func(table string, fields int) (entries [][]string) {
		for line := range strings.Lines(readPublic(table)) {
			if entry := strings.Split(strings.TrimSpace(line), ":"); len(entry) == fields && entry[name] != jail.UserName {
				if number, _ := strconv.Atoi(entry[id]); number > 0 && number < firstPerson {
					entries = append(entries, entry)
				}
			}
		}
		return entries
	}
	passwd, groups := jail.WrittenEtc["passwd"], jail.WrittenEtc["group"]
	for _, entry := range ofPackages("/etc/passwd", shell+1) {
		passwd += fmt.Sprintf("%s:x:%s:%s::%s:%s\n", entry[name], entry[id], entry[group], entry[home], entry[shell])
	}
	for _, entry := range ofPackages("/etc/group", group+1) {
		groups += fmt.Sprintf("%s:x:%s:\n", entry[name], entry[id])
	}
	var shadow strings.Builder
	for line := range strings.Lines(passwd) {
		user, _, _ := strings.Cut(line, ":")
		shadow.WriteString(user + ":*:19000:0:99999:7:::\n")
	}
	files.addText("/etc/passwd", passwd, 0o644)
	files.addText("/etc/group", groups, 0o644)
	files.addText("/etc/shadow", shadow.String(), 0o600)
	// A container in the sandbox gets all of the sandbox's other ids. No range can span the user's id, which lies apart on the host.
	const subordinates = "%[1]d:1:%[2]d\n%[1]d:%[3]d:%[4]d\nroot:1:%[2]d\nroot:%[1]d:1\nroot:%[3]d:%[4]d\n"
	for _, table := range []string{"/etc/subuid", "/etc/subgid"} {
		files.addText(table, fmt.Sprintf(subordinates, jail.UserID, jail.UserID-1, jail.UserID+1, 65535-jail.UserID), 0o644)
	}
}

// Survey looks through a folder of the host, which is to be shown at a path. closed has its folders that not
// every user may read, and mirror all its others, and its set-id programs.
func Survey(top, shownAt string) (closed, mirror Files) {
	closed, mirror = Files{}, Files{}
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, _ error) error {
		if entry == nil || (!entry.IsDir() && !strings.HasSuffix(path.Dir(name), "bin")) {
			return nil
		}
		switch file, public := describe(name); {
		case entry.IsDir() && !public:
			closed[shownAt+name[len(top):]] = File{Mode: syscall.S_IFDIR | file.Mode&0o777, User: file.User, Group: file.Group}
			return fs.SkipDir
		case entry.IsDir(), public && file.Mode&(syscall.S_ISUID|syscall.S_ISGID) != 0:
			mirror[shownAt+name[len(top):]] = file
		}
		return nil
	})
	return closed, mirror
}

// Stamp changes when a package or a program is installed, or something in one of the further folders.
func Stamp(further ...string) string {
	var stamp []byte
	for _, name := range append([]string{"/etc", "/usr/bin", "/usr/lib", "/usr/local", "/usr/local/bin", statusFile, aptLists}, further...) {
		if info, err := os.Stat(name); err == nil {
			stamp = fmt.Append(stamp, " ", info.ModTime().UnixNano())
		}
	}
	return string(stamp)
}
