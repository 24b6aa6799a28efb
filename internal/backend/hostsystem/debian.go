package hostsystem

import (
	"cmp"
	"crypto/md5" //nolint:gosec // It is what dpkg keeps.
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"godel.dev/godel/internal/confine/jail"
)

const (
	dpkgDir    = "/var/lib/dpkg"
	statusFile = jail.PackageStatus
	aptLists   = "/var/lib/apt/lists"
)

// addPackages adds dpkg's records, and the settings and folders that the distribution's packages came with.
func addPackages(files Files) {
	status := readPublic(statusFile)
	if status == "" {
		return
	}
	ofDistribution := map[string]bool{}
	for stanza := range strings.SplitSeq(status, "\n\n") {
		maintainer := field(stanza, "Maintainer")
		// A company's own packages may have its passwords in their scripts and settings.
		if strings.Contains(maintainer, "debian.org>") || strings.Contains(maintainer, "debian.net>") || strings.Contains(maintainer, "ubuntu.com>") {
			ofDistribution[field(stanza, "Package")] = true
			addUnchangedSettings(files, stanza)
		}
	}
	records, _ := os.ReadDir(dpkgDir + "/info")
	for _, record := range records {
		name, kind := dpkgDir+"/info/"+record.Name(), path.Ext(record.Name())
		owner, _, _ := strings.Cut(strings.TrimSuffix(record.Name(), kind), ":")
		switch {
		case kind == ".list":
			addList(files, name, ofDistribution[owner])
		case ofDistribution[owner], kind == "", kind == ".triggers", kind == ".shlibs", kind == ".symbols":
			files.addPublic(name)
		}
	}
	for _, name := range []string{"status", "arch", "diversions", "statoverride", "alternatives", "triggers"} {
		files.addPublic(dpkgDir + "/" + name)
	}
	for _, dir := range []string{dpkgDir + "/updates", aptLists, "/var/cache/apt/archives", "/var/log/apt"} {
		files.addFolder(dir, 0o755)
	}
	// dpkg would take a setting that was left out for one that the user has deleted, and ask or never bring it back.
	files.addText("/etc/dpkg/dpkg.cfg.d/godel", "force-confmiss\n", 0o644)
	// The host's own may lead to its directory servers.
	for _, kind := range []string{"auth", "account", "password", "session", "session-noninteractive"} {
		files.addText("/etc/pam.d/common-"+kind, strings.TrimSuffix(kind, "-noninteractive")+" required pam_unix.so\n", 0o644)
	}
	addSources(files)
}

func field(stanza, name string) string {
	_, rest, _ := strings.Cut("\n"+stanza, "\n"+name+": ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// addUnchangedSettings adds those of a package's conffiles that are still as it shipped them.
func addUnchangedSettings(files Files, stanza string) {
	_, rest, _ := strings.Cut(stanza, "\nConffiles:\n")
	for line := range strings.Lines(rest) {
		fields := strings.Fields(line)
		if line[0] != ' ' || len(fields) < 2 {
			return
		}
		// A script in profile.d or a changed PATH would make a login shell differ from what it was before.
		if name := fields[0]; strings.HasPrefix(name, "/etc/") && !strings.HasPrefix(name, "/etc/profile") &&
			fmt.Sprintf("%x", md5.Sum([]byte(readPublic(name)))) == fields[1] { //nolint:gosec // As above.
			files.addPublic(name)
		}
	}
}

// addList adds the list of a package's files. Of a package from elsewhere, that has only what a sandbox sees anyway.
func addList(files Files, name string, ofDistribution bool) {
	var shown strings.Builder
	for line := range strings.Lines(readPublic(name)) {
		listed := strings.TrimSuffix(line, "\n")
		if strings.HasPrefix(listed, "/usr/") && !strings.HasPrefix(listed, "/usr/src/") && !strings.HasPrefix(listed, "/usr/local/") {
			shown.WriteString(line)
		} else if ofDistribution && (strings.HasPrefix(listed, "/etc/") || strings.HasPrefix(listed, "/var/")) {
			if file, _ := describe(listed); file.Mode&syscall.S_IFMT == syscall.S_IFDIR && !isUnderLink(listed) {
				files.Add(listed, file)
			}
		}
	}
	if ofDistribution {
		files.addPublic(name)
	} else {
		files.addText(name, "/.\n"+shown.String(), 0o644)
	}
}

func isUnderLink(name string) bool {
	for link := range varLinks {
		if strings.HasPrefix(name+"/", link+"/") {
			return true
		}
	}
	return false
}

// addSources names the distribution's own servers, since the host's sources can have tokens anywhere in their addresses.
func addSources(files Files) {
	release := map[string]string{}
	for line := range strings.Lines(readPublic("/usr/lib/os-release")) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		release[key] = strings.Trim(value, `"`)
	}
	suite, components, keys := cmp.Or(release["DEBIAN_CODENAME"], release["VERSION_CODENAME"]), "main", "debian"
	archive, security := "deb.debian.org/debian", "deb.debian.org/debian-security"
	if ubuntu := release["UBUNTU_CODENAME"]; ubuntu != "" {
		suite, components, keys = ubuntu, "main restricted universe multiverse", "ubuntu"
		if archive, security = "archive.ubuntu.com/ubuntu", "security.ubuntu.com/ubuntu"; runtime.GOARCH != "amd64" {
			archive, security = "ports.ubuntu.com/ubuntu-ports", "ports.ubuntu.com/ubuntu-ports"
		}
	}
	var sources strings.Builder
	for _, source := range [][2]string{{archive, suite}, {archive, suite + "-updates"}, {security, suite + "-security"}} {
		fmt.Fprintf(&sources, "deb [signed-by=/usr/share/keyrings/%s-archive-keyring.gpg] http://%s %s %s\n", keys, source[0], source[1], components)
		lists, _ := filepath.Glob(fmt.Sprintf("%s/%s_dists_%s_*", aptLists, strings.ReplaceAll(source[0], "/", "_"), source[1]))
		for _, list := range lists {
			if !strings.Contains(list, "_dep11_") && !strings.Contains(list, "Contents-") {
				files.addPublic(list)
			}
		}
	}
	files.addText("/etc/apt/sources.list", sources.String(), 0o644)
}
