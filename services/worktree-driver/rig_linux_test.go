package worktree

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// rig is a driver with no host around it.
type rig struct {
	*testing.T
	driver *worktree
	dir    string
}

var (
	confined   = driver.Shape{Isolation: api.IsolationProcess, Resources: api.DefaultResources}
	unconfined = driver.Shape{Isolation: api.IsolationNone, Resources: api.DefaultResources}
)

func newRig(t *testing.T) *rig {
	t.Parallel()
	return rigIn(t, t.TempDir())
}

func rigIn(t *testing.T, dir string) *rig {
	r := &rig{T: t, dir: dir}
	r.open()
	t.Cleanup(func() {
		names, err := r.driver.List(context.Background())
		assert.NoError(t, err)
		for _, name := range names {
			assert.NoError(t, r.driver.Destroy(context.Background(), name))
		}
		assert.NoError(t, r.driver.Close())
		assert.Empty(t, sweepHost(r.driver.Dir))
		assert.NoError(t, hosttest.RemoveAll(r.dir))
	})
	capabilities := r.driver.Describe().Capabilities
	hosttest.Require(t, capabilities.Images, "isolation process", capabilities.Missing[api.IsolationProcess])
	return r
}

func (r *rig) open() {
	programs, _, err := hosttest.BuildPrograms("godel-guest")
	require.NoError(r, err)
	opened, err := Open(r.Context(), driver.Settings{Dir: filepath.Join(r.dir, "driver"), Guest: filepath.Join(programs, "godel-guest")})
	require.NoError(r, err)
	r.driver = opened.(*worktree)
}

func (r *rig) restart() {
	require.NoError(r, r.driver.Close())
	r.open()
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	require.Eventually(r, condition, time.Minute, 2*time.Millisecond, what)
}

// folderTree is a driver.Tree of ready layers.
type folderTree []string

func (f folderTree) Layers(context.Context) ([]string, error) { return f, nil }

func (f folderTree) Write(_ context.Context, dir, store string) error {
	if err := exec.Command("cp", "-RpT", f[0], dir).Run(); err != nil || store == "" {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "store"), []byte(store), 0o644)
}

type trees = map[string]driver.Tree

// tree takes its layers topmost first.
func (r *rig) tree(layers ...imagetest.Layer) folderTree { return r.treeAt("", layers...) }

// treeAt nests them.
func (r *rig) treeAt(path string, layers ...imagetest.Layer) (written folderTree) {
	for _, layer := range layers {
		dir := filepath.Join(r.dir, "layers", rand.Text(), path)
		require.NoError(r, layer.Write(dir, r.driver.owner()))
		written = append(written, dir)
	}
	return written
}

// box is one instance.
type box struct {
	*rig
	name    string
	binding driver.Binding
	guest   *guestclient.Client
}

func (r *rig) create(shape driver.Shape) *box {
	b := &box{rig: r, name: strings.ToLower(rand.Text()[:12])}
	require.NoError(r, r.driver.Create(r.Context(), b.name, []byte(b.name), shape))
	return b
}

func (r *rig) start(shape driver.Shape, workspace driver.Workspace) *box {
	r.Helper()
	b := r.create(shape)
	var err error
	b.binding, err = r.driver.Bind(r.Context(), b.name, workspace)
	require.NoError(r, err)
	b.connect()
	return b
}

func (r *rig) refused(shape driver.Shape, workspace driver.Workspace) error {
	r.Helper()
	_, err := r.driver.Bind(r.Context(), r.create(shape).name, workspace)
	require.Error(r, err)
	return err
}

func (b *box) connect() {
	conn, err := b.driver.Dial(b.Context(), b.name)
	require.NoError(b, err)
	guest, err := guestclient.New(b.Context(), conn, []byte(b.name))
	require.NoError(b, err)
	b.Cleanup(func() { _ = guest.Close() })
	b.guest = guest
	require.NoError(b, guest.Claim(b.Context(), guestclient.Identity{SandboxID: b.name, Env: b.binding.Env}))
}

func (b *box) revive() {
	require.NoError(b, b.driver.Kill(b.Context(), b.name))
	require.NoError(b, b.driver.Revive(b.Context(), b.name, []byte(b.name)))
	b.connect()
}

// finish returns stdout and stderr together.
func (b *box) finish(output *guestclient.Output, err error) (string, int) {
	b.Helper()
	require.NoError(b, err)
	var text strings.Builder
	for {
		_, data, err := output.Next()
		if errors.Is(err, io.EOF) {
			return strings.TrimSpace(text.String()), output.Exit().Code
		}
		require.NoError(b, err)
		text.Write(data)
	}
}

func (b *box) try(script string, args ...string) (string, int) {
	b.Helper()
	return b.finish(b.guest.Exec(b.Context(), api.Exec{Command: append([]string{"/bin/sh", "-ec", script, "sh"}, args...)}))
}

func (b *box) sh(script string, args ...string) string {
	b.Helper()
	output, code := b.try(script, args...)
	require.Zero(b, code, "%s\n%s", script, output)
	return output
}

func (b *box) fails(script string, args ...string) string {
	b.Helper()
	output, code := b.try(script, args...)
	assert.NotZero(b, code, "%s %v\n%s", script, args, output)
	return output
}

func (b *box) folders() map[string]driver.Folder {
	listed, err := b.driver.Folders(b.Context(), b.name)
	require.NoError(b, err)
	folders := map[string]driver.Folder{}
	for _, folder := range listed {
		// Functions cannot be compared.
		folder.Stream = nil
		folders[folder.Path] = folder
	}
	return folders
}

// written is where a path's changes lie on the host.
func (b *box) written(path string) string { return filepath.Join(b.folders()["/"].Dir, path) }

func (b *box) status() driver.Status {
	status, err := b.driver.Inspect(b.Context(), b.name)
	require.NoError(b, err)
	return status
}
