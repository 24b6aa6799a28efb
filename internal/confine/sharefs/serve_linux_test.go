package sharefs

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// caller talks to a host without a mount.
func caller(t *testing.T, shares ...Share) func(request) error {
	client := NewClient(newHost(t, shares...).dial)
	return func(r request) error {
		_, err := client.call(r)
		return err
	}
}

func TestNothingLeadsOutOfTheShare(t *testing.T) {
	top := t.TempDir()
	shell(t, top, "mkdir share out; echo secret >out/f; touch share/own; ln -s ../out share/folder; ln -s $PWD/out/f share/file")
	const describe = `find out -printf '%p %M %n %T@ %s\n'`
	before := shell(t, top, describe)
	call := caller(t, Share{Path: top + "/share", Writable: true})
	for _, path := range []string{"..", "../out/f", top + "/out/f", "folder/f", "folder/new", "own/../../out/f", "own\x00", strings.Repeat("n", 300)} {
		for op := opLookup; op < opSpace; op++ {
			assert.Error(t, call(request{op: op, path: path, other: "new", mode: unix.S_IFREG}), "%d %q", op, path)
		}
		assert.Error(t, call(request{op: opLink, path: "own", other: path}), path)
		assert.Error(t, call(request{op: opRename, path: "own", other: path}), path)
	}
	for _, r := range []request{{op: opRead}, {op: opWrite}, {op: opList}, {op: opChange, flags: changeSize}, {op: opChange, flags: changeMode}} {
		for _, r.path = range []string{"file", "folder"} {
			assert.Error(t, call(r), "%+v", r)
		}
	}
	assert.NoError(t, call(request{op: opChange, path: "file", flags: changeTimes}))
	assert.NoError(t, call(request{op: opLink, path: "file", other: "second"}))
	assert.Equal(t, before, shell(t, top, describe))
}

func TestGuards(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkfifo fifo; touch f; chmod 6755 f")
	call := caller(t, Share{Path: dir, Writable: true}, Share{Path: dir}, Share{Path: dir + "/f", Writable: true})
	for _, refusal := range []struct {
		request
		want unix.Errno
	}{
		{request{op: opStat, share: 3}, unix.ESTALE},
		{request{op: opStat, share: -1}, unix.ESTALE},
		{request{op: opWrite, share: 2}, unix.ENOTDIR},
		{request{op: 99}, unix.ENOSYS},
		{request{op: opRead, path: "fifo"}, unix.EINVAL},
		{request{op: opWrite, path: "fifo"}, unix.EINVAL},
		{request{op: opRead, path: "f", count: maxData + 1}, unix.EINVAL},
		{request{op: opRead, path: "f", offset: -1}, unix.EINVAL},
		{request{op: opCreate, path: "device", mode: unix.S_IFCHR}, unix.EPERM},
		{request{op: opRename, path: "f", other: "g", flags: unix.RENAME_WHITEOUT}, unix.EINVAL},
		{request{op: opChange, path: "f", flags: changeUser, user: maxRelativeID + 1}, unix.EINVAL},
		{request{op: opCreate, path: sidecarFolderName, mode: unix.S_IFLNK, other: "f"}, unix.EPERM},
		{request{op: opRename, path: "f", other: sidecarFolderName + "/f"}, unix.EPERM},
		{request{op: opRemove, flags: unix.AT_REMOVEDIR}, unix.EINVAL},
	} {
		assert.ErrorIs(t, call(refusal.request), refusal.want, "%+v", refusal.request)
	}
	for _, op := range []operation{opChange, opWrite, opAppend, opCreate, opLink, opRename, opRemove} {
		assert.ErrorIs(t, call(request{op: op, share: 1, path: "f", other: "g"}), unix.EROFS)
	}
	require.NoError(t, call(request{op: opWrite, path: "f", data: []byte("x")}))
	require.NoError(t, call(request{op: opCreate, path: "g", mode: unix.S_IFREG | 0o6777}))
	assert.Equal(t, "755\n777\n", shell(t, dir, "stat -c %a f g"))
}

func TestBrokenProtocolEndsTheConnection(t *testing.T) {
	for frame, want := range map[string]string{
		"\xff\xff\xff\xff":         "too long",
		"\x02\x00\x00\x00\x01\x01": "malformed",
		"\x01\x00\x00\x00\x07":     "version 7",
	} {
		near, far := net.Pipe()
		go func() {
			_, _ = near.Write([]byte(frame))
			_, _ = readFrame(near)
		}()
		assert.ErrorContains(t, Serve(far, nil), want)
	}
}

func TestRepeatLeavesTheFilesOfOthersAlone(t *testing.T) {
	dir := t.TempDir()
	call := caller(t, Share{Path: dir, Writable: true})
	lock := request{op: opCreate, path: "lock", mode: unix.S_IFREG | 0o644, token: 1, repeat: true}
	require.NoError(t, call(lock))
	assert.NoError(t, call(lock))
	lock.token = 2
	assert.ErrorIs(t, call(lock), unix.EEXIST)
	assert.NoError(t, call(request{op: opRemove, path: "lock", identity: 1, repeat: true}))
	assert.NoError(t, call(request{op: opRename, path: "lock", other: "moved", identity: 1, repeat: true}))
	assert.FileExists(t, dir+"/lock")
}

func TestRepeatedCreateFinishesTheOwner(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir half")
	call := caller(t, Share{Path: dir, Writable: true})
	mkdir := request{op: opCreate, path: "half", mode: unix.S_IFDIR | 0o755, user: 8, repeat: true}
	require.NoError(t, call(mkdir))
	mkdir.user = 9
	assert.ErrorIs(t, call(mkdir), unix.EEXIST)
	assert.Equal(t, "1 8 0 755", storedOwner(t, dir+"/half"))
}

func TestGuestOfVersion1(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/f", "")
	require.NoError(t, unix.Setxattr(dir+"/f", ownerAttribute, []byte("1 8 9 4755"), 0))
	conn, err := newHost(t, Share{Path: dir, Writable: true}).dial()
	require.NoError(t, err)
	exchange := func(op operation, flags, mode uint64, path, data string) *decoder {
		e := newFrame(64)
		e.numbers(1, uint64(op), 0, 0, 0, 0, 0, flags, mode, 0, 0, 0, 0, 0)
		e.text(path)
		e.text("")
		e.bytes = append(e.bytes, data...)
		_, err := conn.Write(e.frame())
		require.NoError(t, err)
		reply, err := readFrame(conn)
		require.NoError(t, err)
		require.Zero(t, reply.number())
		return reply
	}
	exchange(opWrite, 0, 0, "f", "written")
	assert.Equal(t, "written", get(t, dir+"/f"))
	assert.Equal(t, "1 8 9 755", storedOwner(t, dir+"/f"))
	exchange(opChange, changeMode, 0o4750, "f", "")
	assert.Equal(t, "1 8 9 750", storedOwner(t, dir+"/f"))
	exchange(opCreate, 0, unix.S_IFDIR|0o755, "d", "")
	assert.Empty(t, storedOwner(t, dir+"/d"))

	listing, modes := exchange(opList, 0, 0, "", ""), map[string]uint64{}
	for listing.number(); len(listing.bytes) > 0; {
		name := listing.text()
		var fields [13]uint64
		for index := range fields {
			fields[index] = listing.number()
		}
		modes[name] = fields[4]
	}
	assert.NoError(t, listing.err)
	assert.Equal(t, map[string]uint64{"f": unix.S_IFREG | 0o750, "d": unix.S_IFDIR | 0o755}, modes)
}

func TestRepeatedAppend(t *testing.T) {
	dir := t.TempDir()
	call := caller(t, Share{Path: dir, Writable: true})
	page, far := strings.Repeat("x", blockSize-2), strings.Repeat("x", 4*maxData-2)
	for name, c := range map[string]struct{ known, since, added string }{
		"never arrived":     {"line\n", "", "line\n"},
		"arrived":           {"line\n", "line\n", ""},
		"among others":      {"", "before\nline\nafter\n", ""},
		"across two reads":  {"", far + "line\n", ""},
		"only others wrote": {"", far + far, "line\n"},
		"torn":              {page, "li", "ne\n"},
	} {
		put(t, dir+"/log", c.known+c.since)
		require.NoError(t, call(request{op: opAppend, path: "log", offset: int64(len(c.known)), data: []byte("line\n"), repeat: true}))
		assert.Equal(t, c.added, strings.TrimPrefix(get(t, dir+"/log"), c.known+c.since), name)
	}
}

func TestRoom(t *testing.T) {
	dir := t.TempDir()
	room := NewQuota(dir, 16*blockSize)
	call := caller(t, Share{Path: dir, Writable: true, Quota: room})
	write := func(block int64) error {
		return call(request{op: opWrite, path: "f", offset: block * blockSize, data: make([]byte, blockSize)})
	}
	put(t, dir+"/old", strings.Repeat("x", 14*blockSize))
	require.NoError(t, os.Link(dir+"/old", dir+"/link"))

	require.NoError(t, call(request{op: opCreate, path: "f", mode: unix.S_IFREG | 0o644}))
	require.NoError(t, write(0))
	require.NoError(t, write(100))
	assert.ErrorIs(t, write(50), unix.ENOSPC, "a hole takes room when it is filled")
	assert.ErrorIs(t, call(request{op: opCreate, path: "d", mode: unix.S_IFDIR}), unix.ENOSPC)
	assert.NoError(t, write(0), "overwriting takes none")
	assert.Equal(t, 2, room.Hits())

	room.Resize(17 * blockSize)
	assert.NoError(t, write(1))
	assert.ErrorIs(t, write(2), unix.ENOSPC)
	shell(t, dir, "rm old link")
	eventually(t, func() bool { return write(2) == nil })
}
