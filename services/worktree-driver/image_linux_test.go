package worktree

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func imageShape(user, group int) driver.Shape {
	shape := confined
	shape.Image, shape.User, shape.Group = true, user, group
	return shape
}

func (r *rig) image(files imagetest.Layer, programs ...string) trees {
	return trees{"/": r.tree(imagetest.Base(r.T, programs...).With(files))}
}

func listTree(t *testing.T, dir string) (names []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names[1:]
}

func TestImageIsTheWholeRoot(t *testing.T) {
	r := newRig(t)
	image := r.image(imagetest.Layer{"etc/hostname": {Content: "builder\n"}, "etc/resolv.conf": {Link: "/run/gone"}})
	b := r.start(imageShape(1234, 50), driver.Workspace{Trees: image})
	assert.Equal(t, "ID=imagetest\n1234 50 app /home/app", b.sh(`cat /etc/os-release; echo $(id -u) $(id -g) $USER $HOME`))
	assert.Equal(t, "sandbox\n127.0.0.1 localhost sandbox\n::1 localhost\nnameserver 127.0.0.1", b.sh("cd /etc; cat hostname hosts resolv.conf"))
	for _, path := range []string{"/usr/bin/git", "/etc/alternatives", "/etc/ssl", "/opt", "/var", r.dir} {
		b.fails(`test -e "$1"`, path)
	}
	var mounts []string
	for line := range strings.Lines(b.sh("cat /proc/mounts")) {
		if target := strings.Fields(line)[1]; !strings.HasPrefix(target, "/dev/") && !strings.HasPrefix(target, "/proc/") {
			mounts = append(mounts, target)
		}
	}
	assert.ElementsMatch(t, []string{"/", "/proc", "/dev", "/sys"}, mounts)
	assert.Contains(t, b.sh("cat /proc/self/status"), "CapEff:\t0000000000000000")
	b.fails("chown 0 /etc/passwd")

	b.sh("echo > /dev/null; touch /made /tmp/t /workspace/w /home/agent/h /dev/shm/s")
	root := b.folders()["/"]
	assert.EqualValues(t, image["/"], root.Lower)
	assert.Equal(t, []string{
		"etc", "etc/hostname", "etc/hosts", "etc/resolv.conf", "home", "home/agent", "home/agent/h", "made", "tmp", "tmp/t", "workspace", "workspace/w",
	}, listTree(t, root.Dir))

	onTerminal := api.Exec{Command: []string{"sh", "-c", "test -t 0 && echo typed > /dev/tty"}, TTY: &api.TerminalSize{Rows: 24, Cols: 80}}
	typed, _ := b.finish(b.guest.Exec(t.Context(), onTerminal))
	assert.Equal(t, "typed", typed)
	usage, _ := b.finish(b.guest.Tool(t.Context(), []string{"work", "--help"}))
	assert.Contains(t, usage, "usage: work")
}

func TestImageKeepsWhatASandboxMadeOfEtc(t *testing.T) {
	r := newRig(t)
	image := r.image(imagetest.Layer{"etc/hostname": {Content: "sandbox\n"}, "etc/hosts": {Content: "edited"}})
	b := r.start(imageShape(4321, 4321), driver.Workspace{Trees: image})
	assert.Equal(t, "edited "+driver.HomePath, b.sh(`echo $(cat /etc/hosts) $HOME`))
	assert.NoDirExists(t, b.written("/etc"))
}

func TestImagesRootUserCanInstall(t *testing.T) {
	r := newRig(t)
	image := r.image(imagetest.Layer{
		"etc/shadow": {Content: "closed", Mode: 0o200}, "etc/apt/apt.conf.d": imagetest.Folder,
		"usr/share/old/sub/file": {Content: "moved"}, "mnt": {Mode: fs.ModeDir | 0o555},
	}, "tar", "perl", "chroot")
	b := r.start(imageShape(0, 0), driver.Workspace{Trees: image, Volumes: []driver.VolumeMount{{ID: "v", Path: "/mnt/v"}}})
	assert.Equal(t, "0 root /root closed", b.sh(`echo $(id -u) $USER $HOME $(cat /etc/shadow)`))
	b.sh(`touch /mnt/file; tar -cf /tmp/a.tar -C /mnt file; tar -xf /tmp/a.tar -C /usr`)
	others := []string{`chown 7:8 /mnt/file`, `chroot --userspec 5:5 / sh -c :`}
	if r.driver.hasUsers() {
		b.sh(strings.Join(others, "; ") + "; test ! -e /etc/apt/apt.conf.d/00godel")
	} else {
		b.fails(others[0])
		b.fails(others[1])
		assert.Contains(t, b.sh("cat /etc/apt/apt.conf.d/*"), "APT::Sandbox::User")
	}
	assert.Equal(t, "moved", b.sh(renameFunction+"rename /usr/share/old /usr/new; cat /usr/new/sub/file"))

	var made unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Join(b.folders()["/"].Dir, "usr/file"), &made))
	assert.NotZero(t, made.Uid)
	assert.NotZero(t, made.Gid)
}

func TestImagesRootUserStaysConfined(t *testing.T) {
	r := newRig(t)
	shown := filepath.Join(r.dir, "shown")
	require.NoError(t, imagetest.Layer{"file": {Content: "shown"}}.Write(shown, -1))
	b := r.start(imageShape(0, 0), driver.Workspace{Trees: r.image(nil, "unshare"), Mounts: []string{shown + ":/mnt/shown"}})
	assert.Equal(t, "shown", b.sh("cat /mnt/shown/file"))
	for _, script := range []string{
		"touch /mnt/shown/file", "touch /dev/new", "unshare --mount sh -c :", "unshare --user sh -c :",
		"cat /proc/1/environ", ": < /proc/1/mem", ": < /proc/1/fd/1", "ls /proc/1/root/", "echo 1000 > /proc/1/oom_score_adj",
		"echo 1 > /proc/sys/kernel/shmmni",
	} {
		b.fails(script)
	}
	b.sh("for signal in TERM KILL STOP; do kill -$signal 1; done")
	status := b.sh("cat /proc/self/status")
	for _, line := range []string{"Seccomp:\t2", "CapEff:\t00000000a80425fb", "CapBnd:\t00000000a80425fb"} {
		assert.Contains(t, status, line)
	}
}

func TestImagesLinksLeadNowhereOnTheHost(t *testing.T) {
	r := newRig(t)
	outside := filepath.Join(r.dir, "outside")
	require.NoError(t, imagetest.Layer{"hosts": {Content: "the host's"}}.Write(outside, r.driver.owner()))
	out := imagetest.File{Link: outside}
	links := imagetest.Layer{"proc": out, "dev": out, "workspace": out, "tmp": out, "home/agent": out, "etc/hosts": {Link: outside + "/hosts"}}
	b := r.start(imageShape(0, 0), driver.Workspace{Trees: r.image(links)})
	b.sh("touch /workspace/w /tmp/t /home/agent/h; test -c /dev/null; test -d /proc/1")
	assert.FileExists(t, b.written("/workspace/w"))

	image := r.image(imagetest.Layer{
		"out": out, "up": {Link: "../../../../../../../../.." + outside}, "magic": {Link: "/proc/1/root"},
		"over": {Link: "/workspace"}, "inproc": {Link: "/proc/fs"}, "fine": {Link: "/root"},
	})
	at := func(path string) driver.Workspace {
		return driver.Workspace{Trees: image, Volumes: []driver.VolumeMount{{ID: "v", Path: path}}}
	}
	for _, path := range []string{"/out", "/out/new", "/up/new", "/magic/new", "/over", "/inproc"} {
		assert.ErrorContains(t, r.refused(imageShape(0, 0), at(path)), path)
	}
	r.start(imageShape(0, 0), at("/fine/data")).sh("touch /root/data/file")
	assert.FileExists(t, filepath.Join(volumeDir(r.driver.Dir, "v"), "file"))
	assert.ErrorContains(t, r.refused(imageShape(0, 0), driver.Workspace{Trees: trees{"/": r.tree(imagetest.Layer{"etc": out})}}), "/etc")

	assert.Equal(t, []string{"hosts"}, listTree(t, outside))
	content, err := os.ReadFile(filepath.Join(outside, "hosts"))
	require.NoError(t, err)
	assert.Equal(t, "the host's", string(content))
}

func TestImagesRootCountsAsDisk(t *testing.T) {
	r := newRig(t)
	shape := imageShape(0, 0)
	shape.Resources.Disk = api.MiB
	b := r.start(shape, driver.Workspace{Trees: r.image(nil)})
	r.fillUntilBreach(b, "/root")
}

func TestImagesWorkIsSavedOnTheDefaultTemplate(t *testing.T) {
	r := newRig(t)
	checkout := r.checkout()
	for _, shape := range []driver.Shape{imageShape(0, 0), imageShape(1234, 50)} {
		b := r.start(shape, driver.Workspace{
			Trees: r.image(nil), Checkout: checkout, Branch: "mine", GitConfig: "[user]\nname = Ada\nemail = a@b\n",
			Volumes: []driver.VolumeMount{{ID: "v", Path: "/workspace/data"}},
		})
		b.fails("git --version")
		b.sh("echo first > made; touch data/volumes")
		patch := func(from *box) string {
			request := gitwork.Request{Base: checkout.Commit(), Store: from.binding.Store, Patch: true}
			output, code := from.finish(from.guest.Tool(t.Context(), append([]string{"work"}, request.Args()...)))
			require.Zero(t, code, output)
			assert.NotContains(t, output, "volumes")
			return output
		}

		beside := r.create(confined)
		var err error
		beside.binding, err = r.driver.BindBeside(t.Context(), beside.name, b.name)
		require.NoError(t, err)
		beside.connect()
		assert.Contains(t, patch(beside), "+first")
		b.sh("echo second >> made")
		assert.Contains(t, patch(beside), "+second")

		b.revive()
		assert.False(t, beside.status().Alive)
		assert.Contains(t, patch(b), "+second")
		assert.Equal(t, "Ada", b.sh("git config user.name"))
		assert.Contains(t, b.folders(), "/")
	}
}

func TestImagesThatCannotBe(t *testing.T) {
	r := newRig(t)
	shape := imageShape(0, 0)
	assert.ErrorContains(t, r.refused(shape, driver.Workspace{}), "needs a tree for /")
	assert.ErrorContains(t, r.refused(shape, driver.Workspace{Trees: r.image(nil), Tools: []string{"git"}}), "install it in the template")
	assert.ErrorContains(t, r.driver.Create(t.Context(), "bad", []byte("key"), imageShape(-1, 0)), "outside the ids")
	shape.Isolation = api.IsolationNone
	assert.ErrorContains(t, r.driver.Create(t.Context(), "plain", []byte("key"), shape), "isolation process")
}
