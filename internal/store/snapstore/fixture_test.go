package snapstore

import (
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func init() {
	// Defaults that the command line still overrides.
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.nofailfile", "true")
	_ = flag.Set("rapid.checks", "40")
}

const (
	team      = "blue"
	workspace = "/workspace"
)

// fixture is a store in a folder, and a node.
type fixture struct {
	testing.TB
	*Node
	location string
	spy      *spy
}

func newFixture(t testing.TB) *fixture { return openFixture(t, tempDir(t), tempDir(t), -1) }

func openFixture(t testing.TB, location, cache string, owner int) *fixture {
	store, err := Open(t.Context(), location)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	watcher := &spy{backend: store.backend}
	store.backend = watcher
	node, err := OpenNode(store, NodeOptions{Dir: cache, Owner: owner})
	require.NoError(t, err)
	return &fixture{t, node, location, watcher}
}

// elsewhere is another machine with the same store.
func (f *fixture) elsewhere() *fixture { return openFixture(f.TB, f.location, tempDir(f), f.owner) }

func (f *fixture) restarted() *fixture { return openFixture(f.TB, f.location, f.dir, f.owner) }

func tempDir(t testing.TB) string {
	dir := t.TempDir()
	t.Cleanup(func() { require.NoError(t, removeTree(dir)) })
	return dir
}

func plain(dir string) Folder { return Folder{Path: workspace, Dir: dir} }

func request(id string, folders ...Folder) Capture {
	return Capture{Team: team, ID: id, Source: "sandbox", Folders: folders}
}

func (f *fixture) capture(id string, folders ...Folder) Summary {
	f.Helper()
	summary, err := f.Capture(f.Context(), request(id, folders...))
	require.NoError(f, err)
	return summary
}

// tree returns a snapshot's first tree.
func (f *fixture) tree(id string) Tree {
	f.Helper()
	manifest, err := f.store.Manifest(f.Context(), team, id)
	require.NoError(f, err)
	return manifest.Trees[0]
}

func (f *fixture) layers(id string) []string {
	f.Helper()
	dirs, err := f.Layers(f.Context(), team, "", f.tree(id).Layers)
	require.NoError(f, err)
	return dirs
}

// restore writes a snapshot's first tree on a machine that has never seen it.
func (f *fixture) restore(id string) string {
	f.Helper()
	dir := filepath.Join(tempDir(f), "restored")
	require.NoError(f, f.elsewhere().Write(f.Context(), team, f.tree(id).Layers, dir, ""))
	return dir
}

func (f *fixture) stored(dir string) []string {
	paths, err := filepath.Glob(filepath.Join(f.location, teamsDir, team, dir, "*"))
	require.NoError(f, err)
	return paths
}

func keep(ids ...string) func(context.Context) ([]string, error) {
	return func(context.Context) ([]string, error) { return ids, nil }
}

func (f *fixture) collect(roots ...string) int64 {
	f.Helper()
	stored, err := f.store.Collect(f.Context(), team, keep(roots...))
	require.NoError(f, err)
	return int64(stored)
}

// spy records a backend's calls, and lets a test act before each.
type spy struct {
	backend
	mutex  sync.Mutex
	calls  []string
	before func(call string) error
}

func (s *spy) note(verb, key string) error {
	call := verb + " " + strings.TrimPrefix(key, teamsDir+"/"+team+"/")
	s.mutex.Lock()
	s.calls = append(s.calls, call)
	before := s.before
	s.mutex.Unlock()
	if before == nil {
		return nil
	}
	return before(call)
}

// count returns how many calls so far start with prefix.
func (s *spy) count(prefix string) int {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return len(slices.DeleteFunc(slices.Clone(s.calls), func(call string) bool { return !strings.HasPrefix(call, prefix) }))
}

func (s *spy) get(ctx context.Context, key string, buffer []byte) ([]byte, error) {
	if err := s.note("get", key); err != nil {
		return nil, err
	}
	return s.backend.get(ctx, key, buffer)
}

func (s *spy) has(ctx context.Context, key string) (bool, error) {
	if err := s.note("has", key); err != nil {
		return false, err
	}
	return s.backend.has(ctx, key)
}

func (s *spy) put(ctx context.Context, key string, data []byte, ready func() error) error {
	if err := s.note("put", key); err != nil {
		return err
	}
	return s.backend.put(ctx, key, data, ready)
}

func (s *spy) sync(dir string) error {
	if err := s.note("sync", dir); err != nil {
		return err
	}
	return s.backend.sync(dir)
}

func (s *spy) overwrite(ctx context.Context, key string, value []byte) error {
	if err := s.note("overwrite", key); err != nil {
		return err
	}
	return s.backend.overwrite(ctx, key, value)
}

func (s *spy) move(ctx context.Context, from, to string) error {
	if err := s.note("move", from); err != nil {
		return err
	}
	return s.backend.move(ctx, from, to)
}

func (s *spy) remove(ctx context.Context, key string) error {
	if err := s.note("remove", key); err != nil {
		return err
	}
	return s.backend.remove(ctx, key)
}

func noiseSource(seed int) io.Reader {
	return rand.NewChaCha8(sha256.Sum256(fmt.Append(nil, seed)))
}

// noise does not compress.
func noise(seed, size int) string {
	data := make([]byte, size)
	_, _ = noiseSource(seed).Read(data)
	return string(data)
}

type files map[string]string

func (fs files) in(t testing.TB, dir string) string {
	t.Helper()
	for name, content := range fs {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}

func (fs files) dir(t testing.TB) string { return fs.in(t, tempDir(t)) }

func read(t testing.TB, parts ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(parts...))
	require.NoError(t, err)
	return string(content)
}

// settle waits until the stat cache can trust all that has been written so far.
func settle(t testing.TB) {
	var stat unix.Stat_t
	require.NoError(t, unix.Stat(t.TempDir(), &stat))
	require.Eventually(t, func() bool { return stampOf(&stat).settled(time.Now()) }, time.Minute, time.Millisecond)
}

// describe lists all about a tree that a snapshot keeps, by path, without the package's own code.
// With links it also says which names are one file.
func describe(t require.TestingT, dir string, links bool) map[string]string {
	described, firstNames := map[string]string{}, map[uint64]string{}
	var visit func(parent *os.Root, name, at string)
	visit = func(parent *os.Root, name, at string) {
		info, err := parent.Lstat(name)
		require.NoError(t, err, at)
		if info.Mode()&fs.ModeSocket != 0 {
			return
		}
		text := fmt.Sprint(info.Mode(), " ", info.ModTime().UnixNano())
		defer func() { described[at] = text }()
		if stat := info.Sys().(*syscall.Stat_t); links && !info.IsDir() {
			if first, seen := firstNames[stat.Ino]; seen {
				text += " =" + first
			}
			firstNames[stat.Ino] = at
		}
		if info.Mode()&fs.ModeSymlink != 0 {
			target, err := parent.Readlink(name)
			require.NoError(t, err)
			text += " ->" + target
		}
		if !info.IsDir() && !info.Mode().IsRegular() {
			return
		}
		file, err := parent.Open(name)
		require.NoError(t, err, at)
		defer file.Close()
		text += describeXattrs(t, int(file.Fd()))
		if !info.IsDir() {
			sum := sha256.New()
			_, err := io.Copy(sum, file)
			require.NoError(t, err)
			text += fmt.Sprintf(" %d %.8x", info.Size(), sum.Sum(nil))
			return
		}
		names, err := file.Readdirnames(-1)
		require.NoError(t, err)
		inside, err := parent.OpenRoot(name)
		require.NoError(t, err)
		defer inside.Close()
		for _, child := range slices.Sorted(slices.Values(names)) {
			visit(inside, child, path.Join(at, child))
		}
	}
	root, err := os.OpenRoot(dir)
	require.NoError(t, err)
	defer root.Close()
	visit(root, ".", ".")
	return described
}

func describeXattrs(t require.TestingT, descriptor int) (text string) {
	space := make([]byte, 4096)
	size, err := unix.Flistxattr(descriptor, space)
	require.NoError(t, err)
	for _, name := range slices.Sorted(strings.SplitSeq(string(space[:size]), "\x00")) {
		if strings.HasPrefix(name, "user.") {
			size, err := unix.Fgetxattr(descriptor, name, space)
			require.NoError(t, err)
			text += fmt.Sprintf(" %s=%q", name, space[:size])
		}
	}
	return text
}

func requireSame(t testing.TB, expected, actual string) {
	t.Helper()
	require.Equal(t, describe(t, expected, true), describe(t, actual, true))
}
