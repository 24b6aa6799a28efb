package hosttest

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// User is an ordinary user with subordinate ids, whom only the commands of one test know.
type User struct {
	// ID is also that of the user's group.
	ID   int
	Name string
	// Home is an empty folder of the user's, which is removed when the test ends.
	Home string
	// Cgroups are the v1 groups in which the user may make others. On v2 each stack would need a scope to
	// itself, so the user goes without limits there.
	Cgroups []string

	// standIns are mounted over the host's files, by path.
	standIns map[string]string
	dir      string
}

const (
	firstUser, users = 40_000, 20_000
	subordinateIDs   = 1 << 16
)

// NewUser makes up a user without changing the host's /etc. It needs root.
func NewUser(t testing.TB) *User {
	t.Helper()
	Require(t, os.Geteuid() == 0, "root, to become another user", "run the tests with sudo")
	RequireProgram(t, "newuidmap", "uidmap")
	// Only root can enter a t.TempDir.
	dir, err := os.MkdirTemp("", "godel-user-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	u := &User{ID: unusedID(), Home: filepath.Join(dir, "home"), standIns: map[string]string{}, dir: dir}
	u.Name = fmt.Sprint("godel", u.ID)
	require.NoError(t, os.Chmod(dir, 0o755))
	require.NoError(t, os.Mkdir(u.Home, 0o700))
	Require(t, os.Chown(u.Home, u.ID, u.ID) == nil, "a second user id", "run the tests outside a user namespace")

	subordinate := fmt.Sprintf("%s:%d:%d\n", u.Name, (u.ID-firstUser+256)*subordinateIDs, subordinateIDs)
	for path, entry := range map[string]string{
		"/etc/passwd": fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", u.Name, u.ID, u.Home), "/etc/group": fmt.Sprintf("%s:x:%d:\n", u.Name, u.ID),
		"/etc/subuid": subordinate, "/etc/subgid": subordinate,
	} {
		others, err := os.ReadFile(path)
		Require(t, err == nil, path, "create it, empty")
		require.NoError(t, os.WriteFile(u.standIn(path), append(others, entry...), 0o644))
		require.NoError(t, os.Chmod(u.standIn(path), 0o644))
	}
	// These are open to everyone wherever udev runs.
	for _, device := range []string{"/dev/fuse", "/dev/net/tun"} {
		if info, err := os.Stat(device); err == nil && info.Mode().Perm() != 0o666 {
			require.NoError(t, exec.Command("cp", "--archive", device, u.standIn(device)).Run())
			require.NoError(t, os.Chmod(u.standIn(device), 0o666))
		}
	}
	u.Cgroups = delegateCgroups(t, u.ID)
	return u
}

func unusedID() int {
	for {
		id := firstUser + rand.IntN(users)
		if _, err := user.LookupId(strconv.Itoa(id)); err != nil {
			return id
		}
	}
}

func (u *User) standIn(path string) string {
	u.standIns[path] = filepath.Join(u.dir, filepath.Base(path))
	return u.standIns[path]
}

// DropSubordinateIDs leaves the user's later commands with the user's own id alone.
func (u *User) DropSubordinateIDs() {
	delete(u.standIns, "/etc/subuid")
	delete(u.standIns, "/etc/subgid")
}

// Show returns a path at which the user's later commands find a folder that they could not get to.
func (u *User) Show(t testing.TB, dir string) string {
	t.Helper()
	shown := filepath.Join(u.dir, filepath.Base(dir))
	require.NoError(t, os.Mkdir(shown, 0o755))
	u.standIns[shown] = dir
	return shown
}

// Launcher returns the words to put before a command, so that it runs as the user, in the user's cgroups and in a
// mount namespace that has the user's account. The command keeps its pid and its environment.
func (u *User) Launcher() []string {
	const script = `while [ "$1" != -- ]; do mount --no-mtab --bind "$1" "$2"; shift 2; done; shift
		while [ "$1" != -- ]; do echo 0 >"$1/tasks"; shift; done; shift; exec "$@"`
	words := []string{"unshare", "--mount", "--propagation", "slave", "sh", "-ec", script, "sh"}
	for path, standIn := range u.standIns {
		words = append(words, standIn, path)
	}
	id := strconv.Itoa(u.ID)
	return slices.Concat(words, []string{"--"}, u.Cgroups, []string{"--", "setpriv", "--reuid", id, "--regid", id, "--clear-groups"})
}

// Command is exec.Command for the user, in the user's home. The user must be able to read the program.
func (u *User) Command(program string, args ...string) *exec.Cmd {
	words := slices.Concat(u.Launcher(), []string{program}, args)
	command := exec.Command(words[0], words[1:]...)
	command.Dir, command.Env = u.Home, append(os.Environ(), "HOME="+u.Home, "TMPDIR="+u.Home, "USER="+u.Name, "LOGNAME="+u.Name)
	return command
}
