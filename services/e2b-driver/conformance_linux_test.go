package e2b

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
	"godel.dev/godel/services/e2b-driver/internal/cloud"
	worktree "godel.dev/godel/services/worktree-driver"
)

func TestConformance(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	except := map[string]string{
		"ImageWithoutGitKeepsWorkAndForksWithItsRoot": "its image is a file, which E2B cannot pull; ImageKeepsItsRoot has the rest",
		"ImageGivesItsFilesUserVariablesAndFolder":    "its registry is private, and E2B is not given the node's credentials",
	}
	config, extra := defaults(), []drivertest.Case{}
	if config.APIKey, config.Plan = os.Getenv(keyVariable), "pro"; config.APIKey == "" {
		s := newStandIn(t, worktree.Open)
		s.misbehave(unreliable())
		config = s.Config
		except["OutOfMemoryIsReportedAndContained"] = "the stand-in shows a guest no count of its kernel's kills"
		except["UserIsAnotherNameForTheHome"] = "the stand-in's /home cannot be written"
		extra = append(extra, drivertest.Case{Name: "ImageKeepsItsRoot", Run: imageKeepsItsRoot},
			drivertest.Case{Name: "OutputIsExactAcrossCutStreams", Short: true, Alone: true, Run: s.outputIsExactAcrossCuts})
	}
	config.WarmPool = true
	require.NoError(t, config.complete())
	account := account{cloud.New(config.account())}
	extra = append(extra, drivertest.Case{Name: "SandboxKilledAtE2BIsLost", Short: true, Run: account.killedSandboxIsLost})
	drivertest.Run(t, drivertest.Options{
		Isolation: api.IsolationVM, Emulated: true, ShortPass: true, Prepare: config.prepare, KillGuest: account.killGuest, Sweep: account.sweep,
		Except: except, Extra: extra,
	})
}

// account acts at E2B behind the driver's back.
type account struct{ *cloud.Client }

func stateOf(t *drivertest.T, id string) (stored state) {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(t.DriverDir(), instancesDir, t.Instance(id), statefile.Whole))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &stored))
	return stored
}

func (a account) killGuest(t *drivertest.T, id string) {
	// Run repeats a call whose reply is lost, which must not hit the guest that has come to save the work.
	const script = `mkdir "/tmp/killed-$1" 2>/dev/null || exit 0
	for process in /proc/[0-9]*; do
		case $(tr '\0' ' ' < $process/cmdline) in /*/godel-guest\ websocket*) kill -9 ${process#/proc/};; esac
	done 2>/dev/null; :`
	if err := a.Run(t.Context(), stateOf(t, id).Sandbox, "/bin/sh", "-c", script, "kill", rand.Text()); err != nil {
		// The driver may see the guest die, and remove the sandbox, before the script's end is reported.
		require.ErrorContains(t, err, "was not found")
	}
}

func (a account) sweep(stack *drivertest.Stack) (left []string) {
	left, _ = filepath.Glob(filepath.Join(stack.DriverDir(), instancesDir, "*"))
	ctx := context.Background()
	node, _ := os.ReadFile(filepath.Join(stack.DriverDir(), "id"))
	listed, err := a.List(ctx, nodeKey, string(node))
	if err != nil {
		left = append(left, err.Error())
	}
	for _, found := range listed {
		// One whose create was cut short a moment ago waits for the driver's next sweep.
		if time.Since(found.StartedAt) > 2*sweepRetry {
			left = append(left, found.SandboxID)
		}
		_ = a.Kill(ctx, found.SandboxID)
	}
	kept, _ := filepath.Glob(filepath.Join(stack.DriverDir(), "*.v1", "*"))
	for _, file := range kept {
		if id, err := os.ReadFile(file); err == nil {
			_ = a.RemoveTemplate(ctx, string(id))
		}
	}
	return left
}

func (a account) killedSandboxIsLost(t *drivertest.T) {
	id := t.Spawn(api.Spawn{})
	require.NoError(t, a.Kill(t.Context(), stateOf(t, id).Sandbox.SandboxID))
	ended, err := t.Client.Wait(t.Context(), id)
	require.NoError(t, err)
	assert.Equal(t, []any{api.Failed, api.ReasonLost}, []any{ended.State, ended.Reason})
}

func imageKeepsItsRoot(t *drivertest.T) {
	image := imagetest.New(t, imagetest.Config{Env: []string{"PATH=/bin", "WORD=image"}}, imagetest.Base(t, "git"))
	recipe := api.Recipe{Name: "tools", Image: imagetest.NewRegistry(t).Push("tools:1", image), Setup: []string{"mkdir /installed; echo $WORD > /installed/file; rm /bin/stat"}}
	template, err := t.Client.BuildTemplate(t.Context(), "", api.NewTemplate{Recipe: recipe})
	require.NoError(t, err)
	_, err = t.Client.WaitTemplate(t.Context(), template)
	require.NoError(t, err)
	id := t.Spawn(api.Spawn{Template: recipe.Name})
	t.Sh(id, "echo parent >> /installed/file")
	children, err := t.Client.Fork(t.Context(), id, api.Fork{FilesOnly: true}, client.ForkOptions{})
	require.NoError(t, err)
	assert.Equal(t, "image\nparent", t.Sh(children[0].ID, "test ! -e /bin/stat; cat /installed/file"))
}

type writerFunc func([]byte)

func (w writerFunc) Write(data []byte) (int, error) {
	w(data)
	return len(data), nil
}

func (s *standIn) outputIsExactAcrossCuts(t *drivertest.T) {
	const line, lines = "0123456789abcde\n", 1 << 19
	id, output, cuts := t.Spawn(api.Spawn{}), new(bytes.Buffer), 0
	command := api.Exec{Command: drivertest.Script(`perl -e 'print "0123456789abcde\n" for 1..1<<19'`)}
	exit, err := t.Client.Exec(t.Context(), id, command, client.Streams{Stdout: writerFunc(func(data []byte) {
		if output.Write(data); output.Len() > cuts<<21 {
			cuts++
			s.cutSockets()
		}
	})})
	require.NoError(t, err)
	assert.Zero(t, exit.Code)
	assert.True(t, output.String() == strings.Repeat(line, lines), "%d bytes after %d cuts", output.Len(), cuts)
}

func TestE2BsOwnPause(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := newStandIn(t, worktree.Open)
	s.Memory = true
	account := account{s.direct}
	drivertest.RunExtra(t, drivertest.Options{Isolation: api.IsolationVM, Prepare: s.prepare, Sweep: account.sweep, Extra: []drivertest.Case{{
		Name: "KeepsProcessesAcrossARestart", Alone: true, Run: func(t *drivertest.T) {
			id := t.Spawn(api.Spawn{})
			t.Sh(id, "sleep 1000 >/dev/null & echo $! > pid")
			_, err := t.Client.Pause(t.Context(), id)
			require.NoError(t, err)
			t.Until("E2B has it paused", func() bool {
				there, err := s.godel.Get(t.Context(), nativeID(stateOf(t, id).Sandbox))
				return err == nil && there.State == api.Paused
			})
			t.Restart(syscall.SIGKILL)
			_, err = t.Client.Resume(t.Context(), id)
			require.NoError(t, err)
			t.Sh(id, "kill -0 $(cat pid)")

			// This stand-in's snapshots have no processes.
			_, err = t.Client.Fork(t.Context(), id, api.Fork{}, client.ForkOptions{})
			require.ErrorContains(t, err, "--e2b-memory=false")

			snapshots, err := t.Client.Snapshots(t.Context(), client.SnapshotFilter{})
			require.NoError(t, err)
			require.NotEmpty(t, snapshots)
			store, err := snapstore.Open(t.Context(), blob.SnapshotDir(filepath.Join(t.StateDir, "blobs")))
			require.NoError(t, err)
			defer store.Close()
			t.Stop(id)
			for _, snapshot := range snapshots {
				require.NoError(t, t.Client.RemoveSnapshot(t.Context(), "", snapshot.ID))
			}
			t.Until("they have left the store", func() bool {
				return !slices.ContainsFunc(snapshots, func(snapshot api.Snapshot) bool {
					_, err := store.Manifest(t.Context(), snapshot.Team, snapshot.ID)
					return err == nil
				})
			})
			// The node looks at its start, and then only now and then.
			t.Restart(syscall.SIGTERM)
			t.Until("E2B's snapshots have gone too", func() bool {
				there, err := s.godel.Snapshots(t.Context(), client.SnapshotFilter{})
				return err == nil && !slices.ContainsFunc(there, func(snapshot api.Snapshot) bool { return snapshot.Name != "" })
			})
		},
	}}})
}
