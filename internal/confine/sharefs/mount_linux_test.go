package sharefs

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/testkit/hosttest"
)

const gitWork = `git init -q one; cd one; mkdir sub; seq 5000 >sub/a; ln -s sub/a b; git add .
	git -c user.name=a -c user.email=a@example.com -c maintenance.auto=false commit -qm first; git repack -qad; cd ..
	git clone -q one two; git -C two fsck --strict; git -C two status --short; cmp one/b two/b; rm -rf one`

func TestGit(t *testing.T) {
	hosttest.RequireProgram(t, "git", "git")
	for _, lossy := range []bool{false, true} {
		t.Run(fmt.Sprint("losing replies ", lossy), func(t *testing.T) {
			dir, h, mounted := volume(t)
			h.loseReplies.Store(lossy)
			assert.Empty(t, shell(t, mounted, gitWork))
			assert.Empty(t, shell(t, dir+"/two", "git fsck --strict; git status --short"))
		})
	}
}

func TestCopiesAreFaithful(t *testing.T) {
	dir, _, mounted := volume(t)
	source := t.TempDir()
	for _, name := range []string{"a b", "new\nline", "\xff\xfe", "-rf", `back\slash`, "...", strings.Repeat("n", 255)} {
		put(t, source+"/"+name, name)
	}
	shell(t, source, `mkdir -p d/e; echo x >d/f; ln d/f hard; ln -s /nowhere dangling; ln -s d/f soft; mkfifo fifo
		chmod 777 d/e; chmod 400 d/f; find . -exec touch -h -d @1000000000 {} +`)
	shell(t, mounted, "cp -a "+source+" copied; mkdir untarred; tar -C copied -c . | tar -C untarred -xp")
	const describe = `find . -printf '%p %M %n %T@ %l\n' | sort; find . -type f -exec cksum {} + | sort`
	want := shell(t, source, describe)
	for _, copied := range []string{mounted + "/copied", mounted + "/untarred", dir + "/copied", dir + "/untarred"} {
		assert.Equal(t, want, shell(t, copied, describe), copied)
	}
	assert.Equal(t, "ran\n", shell(t, mounted, `cp /bin/sh sh; ./sh -c 'echo ran'`))
}

func TestBigFolder(t *testing.T) {
	dir, h, mounted := volume(t)
	shell(t, dir, "mkdir big; cd big; seq 3000 | xargs touch")
	assert.Equal(t, "3000\n", shell(t, mounted, "ls big | sort -u | wc -l"))
	assert.Less(t, h.requests.Load(), int64(20))
	require.NoError(t, os.RemoveAll(mounted+"/big"))
	assert.NoDirExists(t, dir+"/big")
}

func TestLargeFile(t *testing.T) {
	dir, h, mounted := volume(t)
	content := make([]byte, 16<<20+17)
	_, _ = rand.Read(content)
	put(t, mounted+"/large", string(content))
	assert.Less(t, h.requests.Load(), int64(100))
	assert.True(t, get(t, dir+"/large") == string(content))
	assert.True(t, get(t, mount(t, h.dial, Mount{})+"/large") == string(content))
	assert.Equal(t, "end", shell(t, mounted, "truncate -s 5G sparse; printf end >>sparse; sync sparse .; tail -c 3 sparse"))
}

func TestSharedMapping(t *testing.T) {
	dir, _, mounted := volume(t)
	put(t, mounted+"/mapped", "before")
	f := openFile(t, mounted+"/mapped", os.O_RDWR)
	memory, err := unix.Mmap(int(f.Fd()), 0, 6, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	require.NoError(t, err)
	// The fault has to come inside a system call, or it would hold the processor that serves it.
	put(t, dir+"/source", "after!")
	_, err = openFile(t, dir+"/source", os.O_RDONLY).Read(memory)
	require.NoError(t, err)
	require.NoError(t, unix.Munmap(memory))
	require.NoError(t, f.Close())
	assert.Equal(t, "after!", get(t, dir+"/mapped"))
}

func TestOpenSeesWhatOthersWrote(t *testing.T) {
	dir, h, one := volume(t)
	two := mount(t, h.dial, Mount{})
	assert.NoFileExists(t, two+"/f")
	for _, content := range []string{"first", "again", "much longer", "s"} {
		put(t, one+"/f", content)
		assert.Equal(t, content, get(t, two+"/f"))
	}
	old := openFile(t, two+"/f", os.O_RDWR)
	shell(t, dir, "printf replaced >g; mv g f")
	assert.Equal(t, "replaced", get(t, two+"/f"))
	_, err := old.WriteString("lost")
	assert.ErrorIs(t, err, unix.ESTALE)
	shell(t, dir, "rm f; mkdir f; printf inner >f/g")
	eventually(t, func() bool { return unix.Access(two+"/f/g", unix.F_OK) == nil })
}

func TestAppendFromTwoMounts(t *testing.T) {
	dir, h, one := volume(t)
	h.loseReplies.Store(true)
	var writers sync.WaitGroup
	lines := []string{strings.Repeat("a", 999) + "\n", strings.Repeat("b", 776) + "\n"}
	for index, mounted := range []string{one, mount(t, h.dial, Mount{})} {
		f := openFile(t, mounted+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		writers.Go(func() {
			for range 100 {
				_, err := f.WriteString(lines[index])
				assert.NoError(t, err)
			}
		})
	}
	writers.Wait()
	log := get(t, dir+"/log")
	assert.Equal(t, 100*len(lines[0]+lines[1]), len(log))
	for _, line := range lines {
		assert.Equal(t, 100, strings.Count(log, line))
	}
}

func TestReaderFollowsAppends(t *testing.T) {
	_, _, mounted := volume(t)
	writer := openFile(t, mounted+"/log", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	reader := openFile(t, mounted+"/log", os.O_RDONLY)
	for number := range 50 {
		_, err := fmt.Fprintln(writer, number)
		require.NoError(t, err)
		line, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.Equal(t, fmt.Sprintln(number), string(line))
	}
}

func TestUnmountingEndsTheService(t *testing.T) {
	t.Run("mounted", func(t *testing.T) { volume(t) })
	eventually(t, func() bool { return !strings.Contains(shell(t, "/proc", "ls -l $PPID/fd || true"), "/dev/fuse") })
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	for _, removal := range []string{"rm -r d", "echo new >g; mv g d/f; grep -q new d/f; rm -r d", "mv d e; ln e/f g; rm -r e g"} {
		t.Run(removal, func(t *testing.T) {
			dir, h, mounted := volume(t)
			h.loseReplies.Store(true)
			shell(t, mounted, "mkdir d; printf old >d/f")
			f := openFile(t, mounted+"/d/f", os.O_RDWR)
			assert.Empty(t, shell(t, mounted, removal+"; ls -A"))
			_, err := f.WriteAt([]byte("er"), 3)
			require.NoError(t, err)
			content, err := io.ReadAll(f)
			require.NoError(t, err)
			assert.Equal(t, "older", string(content))
			var stat unix.Stat_t
			require.NoError(t, unix.Fstat(int(f.Fd()), &stat))
			assert.Zero(t, stat.Nlink)
			require.NoError(t, f.Close())
			eventually(t, func() bool { return shell(t, dir, "ls -A") == "" })
		})
	}
}

func TestRepeatedExchange(t *testing.T) {
	dir, h, mounted := volume(t)
	h.loseReplies.Store(true)
	shell(t, mounted, "printf 1 >a; printf 2 >b")
	require.NoError(t, unix.Renameat2(unix.AT_FDCWD, mounted+"/a", unix.AT_FDCWD, mounted+"/b", unix.RENAME_EXCHANGE))
	assert.Equal(t, "2121", shell(t, mounted, "cat a b")+shell(t, dir, "cat a b"))
}

func TestHostRestartsInMidWork(t *testing.T) {
	dir, h, mounted := volume(t)
	work := script(mounted, `exec 3>>log; for i in $(seq 40); do mkdir d; echo $i >d/f; mv d e; cat e/f >&3; rm -r e; done`)
	work.Stderr = os.Stderr
	require.NoError(t, work.Start())
	for restart := range int64(10) {
		eventually(t, func() bool { return h.requests.Load() > restart*30 })
		h.stop()()
	}
	require.NoError(t, work.Wait())
	assert.Equal(t, shell(t, dir, "seq 40"), get(t, dir+"/log"))
}

func TestMountNeedsNoHostAndCanBeBound(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/f", "content")
	h := newHost(t, Share{Path: dir})
	mounted := func() string {
		defer h.stop()()
		return mount(t, h.dial, Mount{ReadOnly: true})
	}()
	tree, err := unix.OpenTree(unix.AT_FDCWD, mounted, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	require.NoError(t, err)
	defer unix.Close(tree)
	require.NoError(t, unix.Fstat(tree, new(unix.Stat_t)))
	bound := t.TempDir()
	require.NoError(t, unix.MoveMount(tree, "", unix.AT_FDCWD, bound, unix.MOVE_MOUNT_F_EMPTY_PATH))
	assert.Equal(t, "content", get(t, bound+"/f"))
	assert.ErrorIs(t, os.Remove(bound+"/f"), unix.EROFS)
	require.NoError(t, unix.Unmount(bound, unix.MNT_DETACH))
}

func TestSingleFile(t *testing.T) {
	dir := t.TempDir()
	put(t, dir+"/f", "first")
	mounted := mount(t, newHost(t, Share{Path: dir + "/f"}).dial, Mount{IsFile: true, ReadOnly: true})
	assert.Equal(t, "first", get(t, mounted))
	shell(t, dir, "printf replacement >g; mv g f")
	assert.Equal(t, "replacement", get(t, mounted))
	assert.ErrorIs(t, os.WriteFile(mounted, nil, 0o644), unix.EROFS)
}

func TestHostAsOrdinaryUser(t *testing.T) {
	hosttest.RequireProgram(t, "git", "git")
	dir, dial := hostAsNobody(t)
	mounted := mount(t, dial, Mount{})
	assert.Empty(t, shell(t, mounted, gitWork+"; umask 222; echo kept >f"))
	assert.Equal(t, "444\nkept\n", shell(t, dir, "stat -c %a f; cat f"))
}

func TestFullVolume(t *testing.T) {
	dir := t.TempDir()
	room := NewQuota(dir, 1<<20)
	mounted := mount(t, newHost(t, Share{Path: dir, Writable: true, Quota: room}).dial, Mount{})
	put(t, mounted+"/half", strings.Repeat("x", 512<<10))
	assert.Equal(t, "256 128 4096\n", shell(t, mounted, "stat -f -c '%b %a %S' ."))
	assert.ErrorIs(t, os.WriteFile(mounted+"/more", make([]byte, 1<<20), 0o644), unix.ENOSPC)
	assert.Positive(t, room.Hits())
	assert.Equal(t, "256\n", shell(t, mounted, "mv more half; rm half; stat -f -c %a ."))
}
