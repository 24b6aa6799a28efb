package kata

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/internal/guest/remoteguest"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/testkit/kubetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver/drivertest"
)

func TestConformance(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := anyCluster(t)
	except := map[string]string{
		"ImageWithoutGitKeepsWorkAndForksWithItsRoot": "its image is a file, and it writes to /; ImageWithNoShellKeepsWorkAndForks has the rest",
	}
	if s.own == nil {
		except["ImageGivesItsFilesUserVariablesAndFolder"] = "its registry is on this host's loopback"
	}
	drivertest.Run(t, drivertest.Options{
		Isolation: api.IsolationVM, Emulated: true, ShortPass: true, Prepare: s.prepare, KillGuest: killGuest, Except: except,
		Sweep: func(stack *drivertest.Stack) []string {
			dirs, _ := filepath.Glob(filepath.Join(stack.DriverDir(), "instances", "*"))
			return append(dirs, s.podsLeft(stack.Node.Name)...)
		},
		Extra: []drivertest.Case{
			{Name: "PodHoldsNoSecretAndNeedsNothingThatKataLacks", Short: true, Run: podIsPlain},
			{Name: "TeamsAreApartAndTheirQuotasFollowThem", Short: true, Run: teamsAreApart},
			{Name: "ImageWithNoShellKeepsWorkAndForks", Run: imageWithNoShell},
			{Name: "ImageThatTheClusterCannotPullIsTheTemplatesFault", Run: imageCannotBePulled},
			{Name: "EvictedPodHasItsWorkSaved", Run: evictedPodIsSaved},
			{Name: "PodDeletedByForceIsLostWithItsFiles", Run: deletedPodIsLost},
			{Name: "SandboxesOutliveTheAPIServer", Alone: true, Run: sandboxesOutliveTheAPIServer},
		},
	})
}

func stateOf(t *drivertest.T, id string) (stored state) {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(t.DriverDir(), "instances", t.Instance(id), statefile.Whole))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &stored))
	return stored
}

// killGuest ends the sandbox's container. On a real cluster that is out of reach, and the guest is told to die.
func killGuest(t *drivertest.T, id string) {
	stored := stateOf(t, id)
	if !kubetest.Inside() {
		guest := remote.New(func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(stored.IP, strconv.Itoa(sandboxPort)))
		}, stored.Key)
		defer guest.Close()
		require.NoError(t, guest.Kill(t.Context()))
		return
	}
	// This /proc has only what the test has started.
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		if command, _ := os.ReadFile(path); bytes.HasPrefix(command, []byte(guestDir)) && bytes.Contains(command, []byte(remoteguest.Digest(stored.Key))) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
			return
		}
	}
	t.Fatal("the guest has no process")
}

func ended(t *drivertest.T, id string) api.Sandbox {
	t.Helper()
	sandbox, err := t.Client.Wait(t.Context(), id)
	require.NoError(t, err)
	return sandbox
}

func pulledResult(t *drivertest.T, id string, into *gittest.Repo) string {
	t.Helper()
	work, err := t.Client.Pull(t.Context(), id, client.PullOptions{Repo: into.Dir})
	require.NoError(t, err)
	return into.Git("show", work.Branch+":result")
}

func podIsPlain(t *drivertest.T) {
	s := anyCluster(t.T)
	_, err := t.Client.SetSecret(t.Context(), "", "POD_SECRET", []byte("never-in-a-spec"), nil)
	require.NoError(t, err)
	id := t.Spawn(api.Spawn{Secret: []string{"POD_SECRET"}, Env: map[string]string{"GIVEN": "nor-a-variable"}, Resources: api.Resources{CPU: 500, Memory: 256 * api.MiB}})
	stored := stateOf(t, id)
	printed := s.kubectl(t.T, "get", "pod", "-n", stored.Namespace, t.Instance(id), "-o", "json")
	for _, absent := range []string{"never-in-a-spec", "nor-a-variable", string(stored.Key), "hostPath", "subPath", "hostNetwork", "projected", "secretName"} {
		assert.NotContains(t, printed, absent)
	}
	var pod corev1.Pod
	require.NoError(t, json.Unmarshal([]byte(printed), &pod))
	limits := pod.Spec.Containers[1].Resources.Limits
	assert.Equal(t, []string{"godel-team-default", "500m", "256Mi"}, []string{pod.Namespace, limits.Cpu().String(), limits.Memory().String()})
	assert.NotEmpty(t, pod.Spec.Overhead, "it is of the RuntimeClass")
	assert.Equal(t, "1000 NEVER-IN-A-SPEC", t.Sh(id, `test ! -e /run/secrets; test ! -e /var/run/secrets; echo $(id -u) $(tr a-z A-Z <"$POD_SECRET_FILE")`))
	assert.Contains(t, string(t.Try(id, "cat /proc/1/environ").Stderr), "Permission denied", "the guest's memory is closed to commands")
	assert.NotContains(t, t.Sh(id, "env"), "KUBERNETES_")

	snapshot, err := t.Client.CreateSnapshot(t.Context(), id, "")
	require.NoError(t, err)
	assert.Equal(t, []string{"files"}, snapshot.Holds)
	assert.Less(t, snapshot.Files, 2, "no more than the git identity")
}

const connects = `perl -MIO::Socket::INET -e 'print IO::Socket::INET->new(PeerAddr => $_, Timeout => 1) ? "open " : "shut " for @ARGV' "$@"`

func teamsAreApart(t *drivertest.T) {
	s, ctx := ownCluster(t.T), t.Context()
	configure := func(caps api.Caps) {
		_, err := t.Client.Apply(ctx, api.Config{Teams: []api.Team{{Name: "red", Caps: caps}}})
		require.NoError(t, err)
	}
	configure(api.Caps{MaxSandboxes: 2, MaxMemory: 4 * api.GiB})
	red, err := t.TrySpawn(api.Spawn{}, client.SpawnOptions{Team: "red"})
	require.NoError(t, err)
	server := t.Spawn(api.Spawn{})
	t.Sh(server, `perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(LocalPort => 5000, Listen => 8); open F, ">listening"; sleep' >/dev/null 2>&1 &
		until [ -e listening ]; do sleep 0.02; done`)
	ip := stateOf(t, server).IP
	targets := []string{ip + ":5000", fmt.Sprint(ip, ":", sandboxPort), kubetest.NodeIP + ":6443"}
	for _, target := range targets {
		conn, err := net.Dial("tcp", target)
		require.NoError(t, err, "the node itself reaches it")
		require.NoError(t, conn.Close())
	}
	assert.Equal(t, "godel-team-red", stateOf(t, red.ID).Namespace)
	assert.Equal(t, "shut shut shut ", t.Sh(red.ID, connects, targets...))
	assert.Equal(t, "no", strings.TrimSpace(func() string {
		answer, _ := s.admin.Kubectl(ctx, "", "auth", "can-i", "list", "pods", "-n", "godel-team-default", "--as=system:serviceaccount:godel-team-red:sandbox")
		return answer
	}()))
	_, err = s.admin.Kubectl(ctx, "", "run", "-n", "godel-team-red", "--image", kubetest.Image, "as-root")
	assert.ErrorContains(t, err, "restricted")

	quota := func() string {
		return s.kubectl(t.T, "get", "quota", "team", "-n", "godel-team-red", "-o", `jsonpath={.spec.hard.pods} {.spec.hard.limits\.memory}`)
	}
	// 32 spare pods of 2 GiB, and for each of the 34 a sidecar of 512 MiB and an overhead of 130 MiB.
	assert.Equal(t, fmt.Sprintf("34 %dMi", 4096+32*2048+34*(512+130)), quota())
	configure(api.Caps{MaxSandboxes: 7})
	t.Until("the quota has followed", func() bool { return quota() == "39" })
}

func build(t *drivertest.T, recipe api.Recipe) (api.Template, error) {
	t.Helper()
	template, err := t.Client.BuildTemplate(t.Context(), "", api.NewTemplate{Recipe: recipe})
	require.NoError(t, err)
	return t.Client.WaitTemplate(t.Context(), template)
}

func imageWithNoShell(t *drivertest.T) {
	ownCluster(t.T)
	files, source := imagetest.Base(t).With(imagetest.Layer{"app/old": {}}), gittest.New(t)
	delete(files, "bin/sh")
	template, err := build(t, api.Recipe{Name: "no-shell", Image: imagetest.NewRegistry(t).Push("bare:1", imagetest.New(t, imagetest.Config{WorkingDir: "/app"}, files))})
	require.NoError(t, err)
	run := func(id string, command ...string) string {
		result := t.Exec(id, api.Exec{Command: command})
		return fmt.Sprint(result.Code, " ", strings.Fields(string(result.Stdout)))
	}
	id := t.Spawn(api.Spawn{Template: template.Name, Repo: source.Dir})
	assert.Equal(t, "127 []", run(id, "sh"))
	assert.Equal(t, "0 [1000]", run(id, "id", "-u"), "an image's root is an ordinary user here")
	require.NoError(t, t.Client.WriteFile(t.Context(), id, "result", 0, strings.NewReader("work")))
	assert.Equal(t, "0 []", run(id, "mv", "/app/old", "/app/new"))
	assert.Equal(t, "work", pulledResult(t, id, source))
	children, err := t.Client.Fork(t.Context(), id, api.Fork{}, client.ForkOptions{})
	require.NoError(t, err)
	assert.Equal(t, "0 [new]", run(children[0].ID, "ls", "/app"))
	t.Stop(children[0].ID)
	assert.Equal(t, "work", pulledResult(t, children[0].ID, source))
}

func imageCannotBePulled(t *drivertest.T) {
	ownCluster(t.T)
	registry := imagetest.NewRegistry(t)
	image := registry.Push("hidden:1", imagetest.New(t, imagetest.Config{}, imagetest.Layer{"hidden": {}}))
	registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasPrefix(r.UserAgent(), "containerd") {
			next = http.NotFoundHandler()
		}
		next.ServeHTTP(w, r)
	})
	_, err := build(t, api.Recipe{Name: "hidden", Image: image})
	assert.Contains(t, t.Refused(err, api.CodeInvalid, "template"), "cannot pull")
	assert.False(t, api.AsError(err).Retryable)
}

func evictedPodIsSaved(t *drivertest.T) {
	s, source := anyCluster(t.T), gittest.New(t)
	id := t.Spawn(api.Spawn{Repo: source.Dir})
	t.Sh(id, "echo work > result")
	eviction := fmt.Sprintf(`{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": %q}}`, t.Instance(id))
	_, err := s.admin.Kubectl(t.Context(), eviction, "create", "--raw", "/api/v1/namespaces/godel-team-default/pods/"+t.Instance(id)+"/eviction", "-f", "-")
	require.NoError(t, err)
	evicted := ended(t, id)
	assert.Equal(t, []any{api.Failed, api.ReasonEvicted, true}, []any{evicted.State, evicted.Reason, evicted.Error.Retryable})
	assert.Equal(t, "work", pulledResult(t, id, source))
}

func deletedPodIsLost(t *drivertest.T) {
	s, id := anyCluster(t.T), t.Spawn(api.Spawn{})
	t.Sh(id, "echo work > result")
	name := t.Instance(id)
	s.kubectl(t.T, "delete", "pod", "-n", "godel-team-default", name, "--force", "--grace-period=0")
	lost := ended(t, id)
	assert.Equal(t, []any{api.Failed, api.ReasonLost, true}, []any{lost.State, lost.Reason, lost.Error.Retryable})
	assert.Contains(t, lost.Error.Message, "deleted")
	assert.False(t, lost.Unsaved(), "there is nothing to try again")
}

func sandboxesOutliveTheAPIServer(t *drivertest.T) {
	s, source := ownCluster(t.T), gittest.New(t)
	id, stopped := t.Spawn(api.Spawn{}), t.Spawn(api.Spawn{Repo: source.Dir})
	background, orphan := t.Sh(id, "sleep 900 >/dev/null 2>&1 & echo $!"), t.Instance(stopped)
	s.own.KillAPIServer()
	t.Restart(syscall.SIGKILL)
	t.Sh(id, `kill -0 "$1"`, background)
	t.Sh(stopped, "echo work > result")
	assert.Nil(t, t.Stop(stopped).Error)
	assert.Equal(t, "work", pulledResult(t, stopped, source))
	require.NoError(t, s.own.StartAPIServer(t.Context()))
	t.Until("a sandbox starts again", func() bool {
		_, err := t.TrySpawn(api.Spawn{}, client.SpawnOptions{})
		require.True(t, err == nil || api.AsError(err).Retryable, "%v", err)
		return err == nil
	})
	t.Until("the pod that could not be deleted is gone", func() bool {
		return s.kubectl(t.T, "get", "pod", "-n", "godel-team-default", orphan, "--ignore-not-found") == ""
	})
	t.Sh(id, `kill -0 "$1"`, background)
}
