package drivertest

import (
	"io/fs"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

var userCases = []Case{
	{Name: "UsersAreRealOrRefused", Short: true, Run: usersAreRealOrRefused},
	{Name: "SystemCanBeChangedAndIsSaved", Short: true, Run: systemIsSaved},
	{Name: "ImageKeepsItsOwners", Run: imageKeepsItsOwners},
	{Name: "VolumeKeepsItsOwners", Run: volumeKeepsItsOwners},
	{Name: "RootsFilesAndProcessesAreTheSandboxs", Run: rootsFilesAreTheSandboxs},
	{Name: "RootMayReplaceTheWorkspace", Run: rootMayReplaceTheWorkspace},
	{Name: "AccountKeepsItsOtherNameAfterSudo", Run: aliasOutlastsSudo},
}

// NeedUsers skips the case unless sandboxes have more than one.
func (t *T) NeedUsers() {
	t.Helper()
	t.SkipUnless(t.Node.Capabilities.Users && t.isConfined(), "users")
}

// ShAs is Sh as another user.
func (t *T) ShAs(id, user, script string) string {
	t.Helper()
	result := t.Exec(id, api.Exec{Command: Script(script), User: user})
	require.Zero(t, result.Code, "%s\n%s", script, result.Stderr)
	return trimmed(result.Stdout)
}

func usersAreRealOrRefused(t *T) {
	id := t.Spawn(api.Spawn{})
	own := t.Sh(id, `echo "$(id -u):$(id -g)"`)
	assert.Equal(t, own, t.ShAs(id, own, `echo "$(id -u):$(id -g)"`))
	_, err := t.Client.Output(t.ctx, id, api.Exec{Command: Script("true"), User: "no-such-user"})
	assert.Contains(t, t.Refused(err, api.CodeInvalid, "user"), "no-such-user")
	if !t.Node.Capabilities.Users || !t.isConfined() {
		_, err := t.Client.Output(t.ctx, id, api.Exec{Command: Script("true"), User: "4321:4321"})
		assert.Contains(t, t.Refused(err, api.CodeUnsupported, "user"), "godel doctor")
		return
	}
	assert.Equal(t, "0 root /root", t.ShAs(id, "root", `echo $(id -u) $USER $HOME > /dev/stdout`))
	assert.Equal(t, "65534 7", t.ShAs(id, "nobody:7", `echo $(id -u) $(id -g) > /dev/stdout`))
	assert.Equal(t, "0 1000 agent kept\n65534", t.Sh(id, `KEPT=kept sudo sh -c 'echo $(id -u) $SUDO_UID $SUDO_USER $KEPT'; sudo -nu nobody id -u`))
	assert.Equal(t, "5:6", t.Sh(id, `echo secret > file; sudo chown 5:6 file; sudo chmod 600 file; ! cat file 2>/dev/null; stat -c %u:%g file`))
	assert.Equal(t, "secret", t.ShAs(id, "5", "cat file"))
	assert.Contains(t, string(t.Try(id, "sudo -u nobody sudo true").Stderr), "may not use sudo")
	assert.NotZero(t, t.Try(id, "chown 5 ~").Code, "only root gives files away")
}

// ownedFiles makes files of other users in the current folder, and ownersOfFiles describes them.
const (
	ownedFiles = `sudo sh -ec 'mkdir closed; echo data > closed/file; ln -s file closed/link; chown -hR 5:6 closed; chmod 700 closed
		cp "$(command -v id)" setid; chown 7:8 setid; chmod 6755 setid'`
	ownersOfFiles = `sudo stat -c '%u:%g %a' closed closed/file setid; sudo cat closed/file; ./setid -u; ./setid -g`
	theirOwners   = "5:6 700\n5:6 644\n7:8 6755\ndata\n7\n8"
)

func systemIsSaved(t *T) {
	t.NeedUsers()
	t.needSnapshots()
	edit := `echo "# changed" >> /usr/bin/ldd`
	if os.Geteuid() != 0 {
		// Without root a jail can replace a file of the host's, but not write to it.
		edit = `sed -i "\$a# changed" /usr/bin/ldd`
	}
	change := `sudo sh -ec 'for dir in / /etc /var/lib /usr/bin /usr/local /opt; do echo $dir > $dir/godel-made; done
		rm /usr/bin/yes; ` + edit + `; mv /etc/alternatives /etc/moved; echo gone > /run/godel-made'`
	const look = `cat /godel-made /etc/godel-made /var/lib/godel-made /usr/bin/godel-made /usr/local/godel-made /opt/godel-made
		test ! -e /usr/bin/yes; test ! -e /etc/alternatives; test -n "$(ls /etc/moved)"; tail -n 1 /usr/bin/ldd; `
	const seen = "/\n/etc\n/var/lib\n/usr/bin\n/usr/local\n/opt\n# changed\n"
	id, other := t.Spawn(api.Spawn{}), t.Spawn(api.Spawn{})
	t.Sh(id, change+"; "+ownedFiles)
	assert.Equal(t, seen+theirOwners, t.Sh(id, look+ownersOfFiles))
	t.Sh(other, `sudo true; test -e /usr/bin/yes; for dir in / /etc /usr/bin /opt; do test ! -e $dir/godel-made; done`)
	assert.NoFileExists(t, "/usr/bin/godel-made")

	fork := t.fork(id, api.Fork{FilesOnly: true})[0].ID
	assert.Equal(t, seen+theirOwners, t.Sh(fork, look+"test ! -e /run/godel-made; "+ownersOfFiles))
	t.Sh(fork, "sudo rm /etc/godel-made")
	t.Stop(fork)
	again := t.Spawn(api.Spawn{From: fork})
	assert.Equal(t, "5:6\n"+theirOwners, t.Sh(again, "test ! -e /etc/godel-made; test ! -e /usr/bin/yes; sudo stat -c %u:%g closed/link; "+ownersOfFiles))
}

func imageKeepsItsOwners(t *T) {
	t.needImages()
	t.NeedUsers()
	files := imagetest.Base(t, "cp")
	setID := files["bin/id"]
	setID.Mode, setID.User, setID.Group = fs.ModeSetuid|0o755, 7, 8
	files = files.With(imagetest.Layer{"bin/setid": setID, "srv/closed": {Mode: fs.ModeDir | 0o700, User: 5, Group: 6}, "srv/closed/file": {Content: "data", User: 5}})
	layout := imagetest.Layout(t, map[string]v1.Image{"latest": imagetest.New(t, imagetest.Config{User: "app"}, files)})
	id := t.Spawn(api.Spawn{Template: t.build(api.Recipe{Name: uniqueName(), Image: layout}).Name})
	const look = `stat -c '%u:%g %a' / /etc/passwd /home/app /workspace /srv/closed /bin/setid; setid -u; ! cat /srv/closed/file 2>/dev/null; ! touch /etc/new 2>/dev/null`
	const seen = "0:0 755\n0:0 644\n1234:50 755\n1234:50 755\n5:6 700\n7:8 4755\n7"
	assert.Equal(t, seen, t.Sh(id, look))
	t.ShAs(id, "5", "echo ' and more' >> /srv/closed/file")
	fork := t.fork(id, api.Fork{FilesOnly: true})[0].ID
	assert.Equal(t, seen, t.Sh(fork, look))
	assert.Equal(t, "5:0\ndata and more", t.ShAs(fork, "root", "stat -c %u:%g /srv/closed/file; cat /srv/closed/file"))
}

func volumeKeepsItsOwners(t *T) {
	t.NeedUsers()
	t.SkipUnless(t.Node.Capabilities.Volumes, "volumes")
	name := uniqueName()
	_, err := t.Client.CreateVolume(t.ctx, "", api.NewVolume{Name: name})
	require.NoError(t, err)
	// Sudo lays an overlay over /var.
	writer := t.Spawn(api.Spawn{Volume: []string{name + ":/var/lib/data"}})
	t.Sh(writer, "cd /var/lib/data; touch own; sudo true; cd /var/lib/data; "+ownedFiles)
	t.Stop(writer)
	for _, how := range []string{"", ":ro"} {
		reader := t.Spawn(api.Spawn{Volume: []string{name + ":/data" + how}})
		assert.Equal(t, "1000\n"+theirOwners, t.Sh(reader, "cd /data; stat -c %u own; "+ownersOfFiles), how)
		t.Stop(reader)
	}
	require.NoError(t, t.Client.RemoveVolume(t.ctx, "", name))
}

func rootsFilesAreTheSandboxs(t *T) {
	t.NeedUsers()
	source := gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	ended := t.Exec(id, api.Exec{Command: Script(`sudo -u nobody setsid sleep 987 & sudo sleep 987`), Timeout: api.Duration(t.settling())})
	assert.Equal(t, api.ReasonTimeout, ended.Reason)
	assert.Empty(t, t.Sh(id, `grep -l 'sleep.98[7]' /proc/[0-9]*/cmdline 2>/dev/null || :`))

	t.Sh(id, `sudo sh -c 'umask 077; mkdir made; echo work > made/result'`)
	t.Stop(id)
	assert.Equal(t, "work", source.Git("show", t.pull(id, source)+":made/result"))
	assert.Equal(t, "work\n", t.savedFile(id, "made/result"))
}

func rootMayReplaceTheWorkspace(t *T) {
	t.NeedUsers()
	t.needSnapshots()
	id := t.Spawn(api.Spawn{Repo: gittest.New(t).Dir})
	t.Sh(id, `cd /; sudo sh -ec 'mv /workspace /kept; mkdir -p /workspace/.git; echo new > /workspace/new'`)
	assert.Equal(t, ".git\nnew\nhello", t.Sh(t.fork(id, api.Fork{FilesOnly: true})[0].ID, `ls -A . ; ls -A .git; cat /kept/README.md`))
}

func aliasOutlastsSudo(t *T) {
	t.NeedUsers()
	id := t.Spawn(api.Spawn{User: "ada"})
	assert.Equal(t, "ada\nada\nada", t.Sh(id, `id -un; sudo sh -c 'echo $SUDO_USER; echo "# edited" >> /etc/passwd'; id -un`))
}
