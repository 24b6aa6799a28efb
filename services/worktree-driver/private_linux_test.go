package worktree

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
)

// The stack runs in namespaces of its own, where these folders stand in for the host's.
const standIn = `mount --bind "$0/opt" /opt; mount --bind "$0/src" /usr/src; exec "$@"`

func TestPrivateFoldersNeedTheGrantOrAShare(t *testing.T) {
	t.Parallel()
	host := gittest.Folder(t)
	host.Write("opt/app/.env", "app ", "opt/home/key", "home ", "src/site/config", "source ")
	host.WriteScript("opt/tools/bin/shared-tool", "printf 'tool '")
	nest := func(command *exec.Cmd) {
		command.Path, command.Args = "/bin/sh", []string{"sh", "-ec", standIn, host.Dir, command.Path}
		command.SysProcAttr = &syscall.SysProcAttr{
			Setpgid: true, Cloneflags: syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
			UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}, GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
		}
		command.Env = append(command.Env, "GODEL_SHARE=/opt/tools", "HOME=/opt/home", "PATH=/opt/tools/bin:/opt/app:"+os.Getenv("PATH"))
	}
	trial := exec.Command("true")
	nest(trial)
	err := trial.Run()
	hosttest.Require(t, err == nil, fmt.Sprintf("user namespaces, /opt and /usr/src (%v)", err), "follow the advice of `godel doctor`")

	options := suite(api.IsolationProcess, []drivertest.Case{{Name: "ForEachKindOfSandbox", Run: seesPrivateFolders}})
	options.Prepare = nest
	drivertest.RunExtra(t, options)
}

func seesPrivateFolders(t *drivertest.T) {
	const look = `shared-tool; cat /opt/app/.env /opt/home/key /usr/src/site/config 2>/dev/null || :`
	granted := t.Spawn(api.Spawn{})
	assert.Equal(t, "tool app source ", t.Sh(granted, look))
	snapshot, err := t.Client.CreateSnapshotAs(t.Context(), granted, api.NewSnapshot{})
	require.NoError(t, err)

	token, err := t.Client.CreateToken(t.Context(), api.NewToken{Team: api.DefaultTeam, User: "ada"})
	require.NoError(t, err)
	ada := client.New(t.Client.URL, token.Secret)
	defer ada.Close()
	forks, err := ada.Fork(t.Context(), granted, api.Fork{Count: 1}, client.ForkOptions{})
	require.NoError(t, err)
	plain, err := ada.Spawn(t.Context(), api.Spawn{}, client.SpawnOptions{})
	require.NoError(t, err)
	restored, err := ada.Spawn(t.Context(), api.Spawn{From: snapshot.ID}, client.SpawnOptions{})
	require.NoError(t, err)
	for kind, id := range map[string]string{"plain": plain.ID, "fork": forks[0].ID, "from a snapshot": restored.ID} {
		assert.Equal(t, "tool ", t.Sh(id, look), kind)
		assert.Equal(t, "tools", t.Sh(id, `ls /opt; ls /usr/src; case $PATH in */opt/app*) exit 1; esac`), kind)
	}
}
