package kata

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

func (d *kata) Create(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	root, err := planRoot(ctx, shape)
	if err := cmp.Or(err, checkVolumes(shape)); err != nil {
		return err
	}
	if _, err := d.awaitClusterCheck(ctx); err != nil {
		return err
	}
	pod := d.sandboxPod(name, key, shape, root.own)
	if err := d.createPodDependencies(ctx, pod, shape); err != nil {
		return err
	}
	in, err := d.launch(ctx, pod, key, shape)
	if err != nil {
		return err
	}
	if err := d.awaitPolicy(ctx, in); err != nil {
		return err
	}
	if err := in.startSidecar(ctx); err != nil || !shape.Image {
		return err
	}
	layout, err := in.sidecar.BindRoot(ctx, root.layers, root.own)
	if err != nil {
		return err
	}
	return in.store(func(s *state) { s.Layout = layout })
}

// createPodDependencies makes what a pod refers to.
func (d *kata) createPodDependencies(ctx context.Context, pod *corev1.Pod, shape driver.Shape) error {
	if err := d.claimVolumes(ctx, pod.Namespace, shape.Fixtures.Volumes); err != nil {
		return err
	}
	if shape.Image {
		return d.addPullSecret(ctx, pod, shape.Fixtures.Image)
	}
	return nil
}

// launch returns when the guest of the pod's last container has its key.
func (d *kata) launch(ctx context.Context, pod *corev1.Pod, key []byte, shape driver.Shape) (*instance, error) {
	in := d.register(pod.Name, state{Version: stateVersion, Namespace: pod.Namespace, Key: key, Shape: shape})
	if err := in.store(func(*state) {}); err != nil {
		return nil, err
	}
	if err := d.submit(ctx, pod, shape); err != nil {
		return nil, err
	}
	running, err := d.awaitRunning(ctx, shape.Image, func() (*corev1.Pod, bool) {
		in.mutex.Lock()
		defer in.mutex.Unlock()
		return in.last, in.deleted
	})
	if err != nil {
		return nil, err
	}
	err = in.store(func(s *state) {
		s.IP, s.Restarts = running.Status.PodIP, statusOf(running, sandboxContainer).RestartCount
	})
	if err != nil {
		return nil, err
	}
	// The policy that lets the driver in may be as late as the one that keeps the pod in.
	bounded, cancel := context.WithTimeout(ctx, max(d.PolicyPatience, 3*dialTimeout))
	defer cancel()
	if err := in.sandbox.Start(bounded); err != nil {
		return nil, api.Errorf(api.CodeUnavailable, "the driver cannot reach its pod at %s, which it must from the namespace %s or from --kata-driver-cidr: %v",
			running.Status.PodIP, d.Namespace, err)
	}
	return in, nil
}

// quotaTimeout covers pods that are ending, and a controller that has yet to see a new quota.
const quotaTimeout = 5 * time.Second

func (d *kata) submit(ctx context.Context, pod *corev1.Pod, shape driver.Shape) error {
	err := d.cluster.createPod(ctx, pod)
	if shape.Fixtures != nil && (apierrors.IsNotFound(err) || apierrors.IsForbidden(err) && mentions(err.Error(), "serviceaccount \""+serviceAccount)) {
		// Somebody has deleted the namespace.
		err = d.recreateNamespace(ctx, pod, shape)
	}
	for deadline := time.Now().Add(quotaTimeout); isOverQuota(err) && time.Now().Before(deadline) && backoff.Sleep(ctx, 250*time.Millisecond) == nil; {
		err = d.cluster.createPod(ctx, pod)
	}
	return refusal("creating a pod", err)
}

// recreateNamespace makes the team's namespace again, and then the pod in it.
func (d *kata) recreateNamespace(ctx context.Context, pod *corev1.Pod, shape driver.Shape) error {
	if err := d.restoreTeam(ctx, shape.Fixtures.Team); err != nil {
		return err
	}
	if err := d.createPodDependencies(ctx, pod, shape); err != nil {
		return err
	}
	return d.cluster.createPod(ctx, pod)
}

// awaitRunning follows a new pod, which look returns once an informer has seen it.
func (d *kata) awaitRunning(ctx context.Context, ownImage bool, look func() (pod *corev1.Pod, deleted bool)) (pod *corev1.Pod, err error) {
	since, placed := time.Now(), false
	err = d.cluster.await(ctx, func() (bool, error) {
		var deleted bool
		switch pod, deleted = look(); {
		case deleted:
			return false, api.Errorf(api.CodeUnavailable, "the pod was deleted before it ran")
		case pod == nil && time.Since(since) > max(d.Patience, time.Minute):
			return false, api.Errorf(api.CodeUnavailable, "the API server has told nothing of a new pod")
		case pod == nil:
			return false, nil
		case !placed && pod.Spec.NodeName != "":
			since, placed = time.Now(), true
		}
		running := pod.Status.PodIP != "" && pod.DeletionTimestamp == nil
		for _, container := range pod.Spec.Containers {
			running = running && statusOf(pod, container.Name).State.Running != nil
		}
		if running {
			return true, nil
		}
		return false, startFault(pod, ownImage, time.Since(since) > d.Patience)
	})
	if errors.Is(err, context.DeadlineExceeded) {
		err = api.Errorf(api.CodeTimeout, "a pod did not start in time")
	}
	return pod, err
}

func (d *kata) Bind(ctx context.Context, name string, workspace driver.Workspace) (driver.Binding, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.Binding{}, err
	}
	stored := in.copyState()
	if status := in.podStatus(); !status.Alive {
		return driver.Binding{}, api.Errorf(api.CodeUnavailable, "%s", status.Cause)
	}
	if err := hostenv.CheckTrees(stored.Shape, workspace); err != nil {
		return driver.Binding{}, err
	}
	layout, binding, err := in.sidecar.Bind(ctx, in.dir, stored.Layout, workspace)
	if err != nil {
		return binding, err
	}
	if binding.Env, err = in.environment(ctx, layout); err != nil {
		return binding, err
	}
	if err := in.store(func(s *state) { s.Layout, s.Bound = layout, true }); err != nil {
		return binding, err
	}
	d.watchDisk(in)
	return binding, nil
}

func (d *kata) watchDisk(in *instance) {
	stored := in.copyState()
	d.workers.Go(func() { in.sidecar.WatchDisk(in.life, in.name, stored.Layout, stored.Shape.Resources.Disk, d.breaches) })
}

func (d *kata) Folders(ctx context.Context, name string) ([]driver.Folder, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	if err := in.startSidecar(ctx); err != nil {
		return nil, err
	}
	stored := in.copyState()
	return in.sidecar.Folders(stored.Layout, stored.Shape.Resources.Disk), nil
}
