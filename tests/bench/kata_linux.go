package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	"godel.dev/godel/internal/testkit/kubetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/tests/setup"
)

// policyWait is what the driver adds for the policy at the least: an attempt that goes unanswered.
const policyWait = 200 * time.Millisecond

// benchPods runs in the test cluster's namespaces, from where it prints a table of its own.
func benchPods(ctx context.Context, o options) error {
	switch missing := kubetest.Missing(); {
	case missing != "":
		fmt.Printf("No pods were measured, for lack of %s: %s.\n", missing, kubetest.Remedy)
		return nil
	case !kubetest.Inside():
		return kubetest.Enter(ctx, []string{"-bin", o.bin, "-parts", "kata", "-runs", fmt.Sprint(o.runs), "-slow-runs", fmt.Sprint(o.slowRuns)}, os.Stdout)
	}
	bin, err := filepath.Abs(o.bin)
	if err != nil {
		return err
	}
	cluster, err := kubetest.Start(ctx, filepath.Join(bin, "godel-guest"))
	if err != nil {
		return err
	}
	r := &rig{dir: os.TempDir(), godel: filepath.Join(bin, "godel"), repo: filepath.Join(os.TempDir(), "repo")}
	if _, err := setup.Output(setup.Shell(ctx, `git init -q "$1"`, r.repo)); err != nil {
		return err
	}
	const pool = 2
	s, err := r.up(ctx, "pods", "--kata-kubeconfig", string(cluster.Admin), "--kata-guest-image", kubetest.Image, "--kata-cpu-request=0", "--kata-memory-request=0", fmt.Sprint("--warm-pool=", pool))
	if err != nil {
		return err
	}
	peer, err := newBarePods(cluster.Admin)
	if err != nil {
		return err
	}
	pooled := api.Spawn{Backend: "kata"}
	unpooled := pooled
	// The pool has only the default limits.
	unpooled.Pids = api.DefaultResources.Pids - 1
	if _, err := firstCommand(s, pooled, new(int))(ctx); err != nil {
		return err
	}
	// Each sample begins with a full pool. Those without it begin anywhere in the kubelet's round of one second.
	full := func(ctx context.Context) error { return peer.awaitReady(ctx, pool) }
	var wasWarm int
	warm := &subject{name: "pod: spawn and exec, warm pool", run: firstCommand(s, pooled, &wasWarm), prepare: full}
	cold := &subject{name: "pod: spawn and exec, no pool", run: firstCommand(s, unpooled, new(int))}
	bare := &subject{name: "client-go: create a pod and exec", run: peer.createAndExec}
	for _, unwarmed := range []*subject{cold, bare} {
		unwarmed.prepare = func(ctx context.Context) error {
			defer time.Sleep(time.Second + time.Duration(len(unwarmed.samples))*time.Second/time.Duration(o.slowRuns))
			return full(ctx)
		}
	}
	if err := errors.Join(sample(ctx, []*subject{bare, cold}, o.slowRuns, 0), sample(ctx, []*subject{warm}, 2*o.slowRuns, 2*policyWait)); err != nil {
		return err
	}
	measured := &results{
		notes:    []string{fmt.Sprintf("Pods on runc, with empty workspaces. %d of the pool's %d spawns were warm.", wasWarm, 2*o.slowRuns)},
		subjects: []*subject{bare, cold, warm},
		targets: []target{
			{warm.name, "100 ms", warm.percentile(95).Seconds() / 0.1, 1},
			{cold.name + ", less the policy's 200 ms", bare.name, float64(cold.percentile(95)-policyWait) / float64(bare.percentile(95)), 1.3},
		},
	}
	measured.compare(warm, bare, 0.25)
	return measured.print()
}

// barePods is how a program without Godel gets to its first command.
type barePods struct {
	config *rest.Config
	core   *rest.RESTClient
}

func newBarePods(admin kubetest.Kubeconfig) (*barePods, error) {
	config, err := admin.REST()
	core, failed := admin.Client(corev1.SchemeGroupVersion)
	return &barePods{config, core}, errors.Join(err, failed)
}

func (b *barePods) awaitReady(ctx context.Context, count int) error {
	for ; ; time.Sleep(50 * time.Millisecond) {
		var pods corev1.PodList
		err := b.core.Get().Namespace("godel-team-default").Resource("pods").Param("fieldSelector", "status.phase=Running").Do(ctx).Into(&pods)
		ready := 0
		for _, pod := range pods.Items {
			if pod.DeletionTimestamp == nil {
				ready++
			}
		}
		if err != nil || ready >= count {
			return err
		}
	}
}

const barePod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q}, "spec": {"runtimeClassName": "kata", "terminationGracePeriodSeconds": 1,
	"containers": [{"name": "main", "image": %q, "resources": {"requests": {"cpu": 0, "memory": 0}, "limits": {"cpu": 1, "memory": "2Gi"}}}]}}`

func (b *barePods) createAndExec(ctx context.Context) (time.Duration, error) {
	name, began := strings.ToLower(rand.Text()), time.Now()
	on := func(request *rest.Request) *rest.Request { return request.Namespace("default").Resource("pods") }
	if err := on(b.core.Post()).Body(fmt.Appendf(nil, barePod, name, kubetest.Image)).SetHeader("Content-Type", "application/json").Do(ctx).Error(); err != nil {
		return 0, err
	}
	changes, err := on(b.core.Get()).Param("watch", "true").Param("fieldSelector", "metadata.name="+name).Stream(ctx)
	if err != nil {
		return 0, err
	}
	defer changes.Close()
	var change struct{ Object corev1.Pod }
	for decoder := json.NewDecoder(changes); change.Object.Status.Phase != corev1.PodRunning; {
		if err := decoder.Decode(&change); err != nil {
			return 0, err
		}
	}
	executor, err := remotecommand.NewSPDYExecutor(b.config, "POST", on(b.core.Post()).Name(name).SubResource("exec").Param("command", "true").Param("stdout", "true").URL())
	if err == nil {
		err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: io.Discard})
	}
	took := time.Since(began)
	return took, errors.Join(err, on(b.core.Delete()).Name(name).Do(ctx).Error())
}
