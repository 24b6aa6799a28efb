package hostsystem

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

func TestTheSystemHasNothingOfTheHostsOwn(t *testing.T) {
	hosttest.RequireProgram(t, "dpkg", "dpkg")
	system := System()
	for _, name := range []string{statusFile, "/etc/apt/sources.list", "/etc/login.defs", "/var/lib/dpkg/info/dpkg.list"} {
		assert.Contains(t, system, name)
	}
	for name, file := range system {
		for _, private := range []string{"/etc/apt/sources.list.d/", "/etc/apt/auth.conf.d/", "/etc/ssh/ssh_host", "/etc/machine-id", "/var/cache/debconf/", "/var/log/"} {
			assert.False(t, strings.HasPrefix(name, private) && file.Mode&syscall.S_IFMT != syscall.S_IFDIR, name)
		}
		if file.Source != "" {
			_, public := describe(file.Source)
			assert.True(t, public, name)
		}
	}
	assert.NotContains(t, system, "/etc/environment")
	for line := range strings.Lines(system["/etc/shadow"].Content) {
		assert.Equal(t, "*", strings.Split(line, ":")[1])
	}
	assert.NotContains(t, system["/etc/passwd"].Content, ":1001:")
}

func TestOnlyAnUnchangedSettingIsTaken(t *testing.T) {
	hosttest.RequireProgram(t, "dpkg", "dpkg")
	const name = "/etc/debian_version"
	own, err := exec.Command("md5sum", name).Output()
	require.NoError(t, err)
	for sum, taken := range map[string]bool{string(own[:32]): true, strings.Repeat("0", 32): false} {
		files := Files{}
		addUnchangedSettings(files, "Package: p\nConffiles:\n "+name+" "+sum+"\nDescription: d")
		assert.Equal(t, taken, files[name].Source != "")
	}
}

func TestAnotherMakersPackageListsOnlyWhatASandboxSees(t *testing.T) {
	list := filepath.Join(t.TempDir(), "ours.list")
	require.NoError(t, os.WriteFile(list, []byte("/.\n/opt/billing/key\n/usr/bin/tool\n/usr/local/etc/tool\n/etc/tool/password\n"), 0o644))
	require.NoError(t, os.Chmod(list, 0o644))
	files := Files{}
	addList(files, list, false)
	assert.Equal(t, "/.\n/usr/bin/tool\n", files[list].Content)
}
