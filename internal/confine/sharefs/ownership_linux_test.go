package sharefs

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
)

const (
	ownUser, otherUser = 1000, 70
	showOwners         = "stat -c '%n %u:%g %a' "
)

var sandbox = Mount{User: ownUser, Group: ownUser + 1}

// sandboxVolume serves dir, and mounts it where every user can reach it.
func sandboxVolume(t *testing.T, dir string) (h *host, mounted string) {
	requireOtherUsers(t)
	shell(t, dir, "chmod 777 .; chmod 755 ..")
	h = newHost(t, Share{Path: dir, Writable: true})
	return h, mount(t, h.dial, sandbox)
}

func storedOwner(t *testing.T, path string) string {
	t.Helper()
	value := make([]byte, 64)
	length, err := unix.Getxattr(path, ownerAttribute, value)
	if errors.Is(err, unix.ENODATA) {
		return ""
	}
	require.NoError(t, err)
	return string(value[:length])
}

func assertNothingRealOnHost(t *testing.T, dir string, server int) {
	t.Helper()
	assert.Empty(t, shell(t, dir, fmt.Sprintf("find . -perm /6000 -o ! -uid %d -o ! -gid %[1]d", server)))
}

func TestNewEntriesBelongToTheirMaker(t *testing.T) {
	dir := t.TempDir()
	h, mounted := sandboxVolume(t, dir)
	h.loseReplies.Store(true)
	shell(t, mounted, "mkdir team; chgrp 50 team; chmod 2777 team")
	shellAs(t, otherUser, mounted, "umask 22; for at in . team; do mkdir $at/d; touch $at/f; ln -s f $at/l; mkfifo $at/p; done")
	const want = `d 70:71 755
f 70:71 644
l 70:71 777
p 70:71 644
team 0:50 2777
team/d 70:50 2755
team/f 70:50 644
team/l 70:50 777
team/p 70:50 644
`
	assert.Equal(t, want, shell(t, mounted, showOwners+"* team/*"))
	h.stop()()
	assert.Equal(t, want, shell(t, mount(t, h.dial, sandbox), showOwners+"* team/*"))
	assertNothingRealOnHost(t, dir, 0)
}

func TestChownWithHostAsOrdinaryUser(t *testing.T) {
	dir, dial := hostAsNobody(t)
	mounted := mount(t, dial, sandbox)
	shellAs(t, ownUser, mounted, "mkdir d; echo kept >f; ln -s f l; mkfifo p; chmod 0 d f p")
	for _, step := range [][2]string{
		{"true", "d 1000:1001 0\nf 1000:1001 0\nl 1000:1001 777\np 1000:1001 0\n"},
		{"chown -h 7 *; touch d/inner; grep -q kept f", "d 7:1001 0\nf 7:1001 0\nl 7:1001 777\np 7:1001 0\n"},
		{"chgrp -h 65535 *; chmod 6440 d f", "d 7:65535 6440\nf 7:65535 6440\nl 7:65535 777\np 7:65535 0\n"},
		{"chown -h 1000:1001 *; chmod a-s d f", "d 1000:1001 440\nf 1000:1001 440\nl 1000:1001 777\np 1000:1001 0\n"},
	} {
		assert.Equal(t, step[1], shell(t, mounted, step[0]+"; "+showOwners+"*"))
		assert.Equal(t, step[1], shell(t, mount(t, dial, sandbox), showOwners+"*"))
		assertNothingRealOnHost(t, dir, nobody)
	}
	assert.Empty(t, storedOwner(t, dir+"/d")+storedOwner(t, dir+"/f"))
	assert.Equal(t, "440\n440\n", shell(t, dir, "stat -c %a d f; ls "+sidecarFolderName))
}

func TestIDsAreRelativeToTheSandbox(t *testing.T) {
	dir := t.TempDir()
	h, mounted := sandboxVolume(t, dir)
	shellAs(t, ownUser, mounted, "umask 22; touch own; ln -s own link")
	shell(t, mounted, "umask 22; touch roots")
	assert.Empty(t, storedOwner(t, dir+"/own"))
	assert.NoDirExists(t, dir+"/"+sidecarFolderName)
	assert.Equal(t, "1 1 1 644", storedOwner(t, dir+"/roots"))

	second := mount(t, h.dial, Mount{User: 200000, Group: 200001})
	assert.Equal(t, "own 200000:200001 644\nroots 0:0 644\n", shell(t, second, showOwners+"own roots"))
	assert.ErrorIs(t, os.Chown(second+"/roots", 65536, -1), unix.EINVAL)
	assert.ErrorIs(t, os.Chown(second+"/roots", -1, 200000), unix.EINVAL)
	assert.Contains(t, shellAs(t, 200000, mounted, "! touch new"), "Invalid argument")
	require.NoError(t, os.Chown(second+"/roots", 200000, -1))
	assert.Equal(t, "1 0 1 644", storedOwner(t, dir+"/roots"))
}

func TestSetIDBits(t *testing.T) {
	dir := t.TempDir()
	_, mounted := sandboxVolume(t, dir)
	shell(t, mounted, "cp /usr/bin/id id; chown 7:8 id; chmod 6777 id")
	assertNothingRealOnHost(t, dir, 0)
	assert.Equal(t, "7\n8\n70\n71\n", shellAs(t, otherUser, mounted, "./id -u; ./id -g; echo >>id; ./id -u; ./id -g"))

	// What a folder of the host does is the measure.
	local := t.TempDir()
	for _, change := range []string{"echo >>f", "echo 1<>f", ": >f", "truncate -s 1 f", "touch f", "chown 70 f", "chgrp 71 f d"} {
		for _, user := range []uint32{0, otherUser} {
			for _, mode := range []string{"6777", "6767"} {
				after := func(in string) string {
					shell(t, in, "mkdir -p d; echo old >f; chown 70:71 d f; chmod "+mode+" d f")
					return shellAs(t, user, in, change+"; "+showOwners+"d f")
				}
				assert.Equal(t, after(local), after(mounted), "%s by %d on %s", change, user, mode)
			}
		}
	}
}

func TestSidecarFollowsItsFile(t *testing.T) {
	dir := t.TempDir()
	requireOtherUsers(t)
	h := newHost(t, Share{Path: dir, Writable: true, Quota: NewQuota(dir, 256*blockSize)})
	mounted := mount(t, h.dial, sandbox)
	shell(t, mounted, "mkdir d; ln -s nowhere l; ln -P l d/hard; rm l; mv d e; mkfifo p")
	assert.Equal(t, "e\np\ne/hard 0:0 777\n", shell(t, mount(t, h.dial, sandbox), "ls -A; "+showOwners+"e/hard"))
	assert.Equal(t, "255\n", shell(t, mounted, "mv p e/hard; rm -r e; stat -f -c %a ."), "only the sidecars' folder takes room")
	assert.Empty(t, shell(t, dir, "ls "+sidecarFolderName))
}

func TestSocketSurvivesChown(t *testing.T) {
	h, mounted := sandboxVolume(t, t.TempDir())
	listener, err := net.Listen("unix", mounted+"/s")
	require.NoError(t, err)
	defer listener.Close()
	assert.Equal(t, "0\n", shell(t, mounted, "stat -c %u s; chown 70:50 s; chmod 660 s"))
	assert.Equal(t, "s 70:50 660\n", shell(t, mount(t, h.dial, sandbox), showOwners+"s"))
	conn, err := net.Dial("unix", mounted+"/s")
	require.NoError(t, err)
	require.NoError(t, conn.Close())
}

func TestReadOnlyShares(t *testing.T) {
	dir := t.TempDir()
	_, mounted := sandboxVolume(t, dir)
	shell(t, mounted, "cp /usr/bin/id id; chown 7:8 id; chmod 4755 id")
	for isVolume, want := range map[bool]string{true: "id 7:8 4755\n7\n0\n", false: "id 1000:1001 755\n70\n1\n"} {
		m := sandbox
		m.ReadOnly, m.Volume = true, isVolume
		shown := mount(t, newHost(t, Share{Path: dir, Volume: isVolume}).dial, m)
		assert.Equal(t, want, shellAs(t, otherUser, shown, showOwners+`id; ./id -u; grep -c " $0 .*nosuid" /proc/mounts || true`))
	}
}

func TestHostWithoutAttributes(t *testing.T) {
	requireOtherUsers(t)
	dir := t.TempDir()
	require.NoError(t, unix.Mount("ramfs", dir, "ramfs", 0, ""))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	h, mounted := sandboxVolume(t, dir)
	shellAs(t, ownUser, mounted, "touch f; chmod 400 f; ln -s f l; chown -h 1000 f l")
	for _, err := range []error{
		os.Chown(mounted+"/f", 7, 7), os.Lchown(mounted+"/l", 7, 7), unix.Chmod(mounted+"/f", 0o4755),
		os.WriteFile(mounted+"/new", nil, 0o644), os.Mkdir(mounted+"/new", 0o755), os.Symlink("f", mounted+"/new"),
	} {
		assert.ErrorIs(t, err, unix.EOPNOTSUPP)
	}
	assert.Equal(t, "f 1000:1001 400\nl 1000:1001 777\n", shell(t, mount(t, h.dial, sandbox), showOwners+"*"))
}

func TestUnknownAttributeIsKept(t *testing.T) {
	dir := t.TempDir()
	_, mounted := sandboxVolume(t, dir)
	for index, value := range []string{"2 1 1 4755", "1 1 1 4755 more", "1 65537 1 644", "1 1 1 10000", "", fmt.Sprintf("%100d", 1)} {
		name := fmt.Sprint("/", index)
		shell(t, dir, "umask 22; touch ."+name)
		require.NoError(t, unix.Setxattr(dir+name, ownerAttribute, []byte(value), 0))
		assert.Equal(t, "65534:65534 644\n", shell(t, mounted, "stat -c '%u:%g %a' *"), value)
		assert.ErrorIs(t, os.Chown(mounted+name, 7, 7), unix.EUCLEAN)
		assert.NoError(t, os.Remove(mounted+name))
	}
}

func TestPostgreSQLAsAnotherUser(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	hosttest.Require(t, len(found) > 0, "PostgreSQL", "install the package postgresql")
	dir, dial := hostAsNobody(t)
	mounted := mount(t, dial, sandbox)
	shell(t, mounted, "mkdir pg; chown 65534 pg")
	// initdb needs a user that has a name. The only socket is in the volume.
	start := "PATH=" + filepath.Dir(found[0]) + `:$PATH; export PGDATA=$PWD/pg PGHOST=$PWD/pg PGPORT=5432 PGDATABASE=postgres
		[ -e pg/base ] || initdb --no-sync >/dev/null
		pg_ctl -sw -l pg/log -o "-h '' -k $PGHOST" start; trap 'pg_ctl -sw stop' EXIT; `
	shellAs(t, nobody, mounted, start+"psql -Xc 'create table t as select 42'")
	assert.Equal(t, "42\n", shellAs(t, nobody, mount(t, dial, sandbox), start+"psql -XAtc 'table t'"))
	assertNothingRealOnHost(t, dir, nobody)
}
