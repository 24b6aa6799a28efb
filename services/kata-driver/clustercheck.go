package kata

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// A cluster with no enforcer takes a NetworkPolicy and ignores it, and one with an enforcer may leave
// a new pod unfiltered for a while. So each pod must fail to reach the beacon, a pod that takes
// connections from anywhere. A trial shows that this means something: a pod that is allowed to does reach it.
const (
	beaconName = "beacon"
	// reachedAnnotation marks a beacon whose trial was passed, with how long it took to reach.
	reachedAnnotation = "godel.dev/reached-in"
	// minSilence is how long a pod's attempt must go unanswered.
	minSilence   = 200 * time.Millisecond
	recheckPause = 5 * time.Second
)

var beaconLimits = api.Resources{CPU: api.Core / 2, Memory: 64 * api.MiB, Disk: 64 * api.MiB}

func (c *Config) beaconNamespace() string { return c.Namespace + "-beacon" }

// beacon is what a pod must not reach within silence.
type beacon struct {
	uid     types.UID
	address string
	silence time.Duration
}

// clusterCheck is whether the cluster is fit for sandboxes. With neither beacon nor fault, it is being found out.
type clusterCheck struct {
	// recheck asks for another trial.
	recheck chan struct{}

	mutex  sync.Mutex
	beacon *beacon
	fault  error
}

func (v *clusterCheck) get() (*beacon, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.beacon, v.fault
}

func (d *kata) setClusterCheck(found *beacon, fault error) {
	d.clusterCheck.mutex.Lock()
	if fault != nil && fmt.Sprint(fault) != fmt.Sprint(d.clusterCheck.fault) && d.life.Err() == nil {
		slog.Error("the kata backend is unavailable", "why", fault)
	}
	d.clusterCheck.beacon, d.clusterCheck.fault = found, fault
	d.clusterCheck.mutex.Unlock()
	d.cluster.notifyChanged()
}

func (d *kata) Pressure() string {
	if _, fault := d.clusterCheck.get(); fault != nil {
		return fault.Error()
	}
	return ""
}

func (d *kata) awaitClusterCheck(ctx context.Context) (found *beacon, err error) {
	err = d.cluster.await(ctx, func() (bool, error) {
		var fault error
		if found, fault = d.clusterCheck.get(); fault != nil {
			return false, api.Errorf(api.CodeUnavailable, "%v", fault)
		}
		return found != nil, nil
	})
	return found, err
}

// watchCluster keeps the clusterCheck up to date.
func (d *kata) watchCluster() {
	wait := backoff.New(recheckPause, time.Minute)
	for recheck := false; d.life.Err() == nil; {
		found, fault := d.checkCluster(d.life, recheck)
		if d.setClusterCheck(found, fault); fault != nil {
			hadClass := d.hasClass()
			bounded, cancel := context.WithTimeout(d.life, wait.Next())
			_ = d.cluster.await(bounded, func() (bool, error) { return !hadClass && d.hasClass(), nil })
			cancel()
			continue
		}
		recheck, wait = false, backoff.New(recheckPause, time.Minute)
		_ = d.cluster.await(d.life, func() (bool, error) {
			select {
			case <-d.clusterCheck.recheck:
				recheck = true
			default:
			}
			pod := d.beaconPod()
			return recheck || !d.hasClass() || pod == nil || pod.UID != found.uid || !isHealthy(pod) || beaconAddress(pod) != found.address, nil
		})
		d.setClusterCheck(nil, nil)
	}
}

func (d *kata) hasClass() bool {
	return cached[nodev1.RuntimeClass](d.cluster.classes, "", d.RuntimeClass) != nil
}

func (d *kata) beaconPod() *corev1.Pod {
	return cached[corev1.Pod](d.cluster.beacons, d.beaconNamespace(), beaconName)
}

func isHealthy(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed && conditionOf(pod, corev1.PodReady).Status == corev1.ConditionTrue
}

func beaconAddress(pod *corev1.Pod) string {
	return net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(sandboxPort))
}

// checkCluster trusts the test that any replica has passed with this beacon, unless recheck is set.
func (d *kata) checkCluster(ctx context.Context, recheck bool) (*beacon, error) {
	bounded, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	if !cache.WaitForCacheSync(bounded.Done(), func() bool { return d.cluster.unsynced() == nil }) {
		return nil, fmt.Errorf("the API server cannot be read: %w", d.cluster.unsynced())
	}
	if !d.hasClass() {
		return nil, fmt.Errorf("the cluster has no RuntimeClass %q; install Kata Containers, or give --kata-runtime-class a name that `kubectl get runtimeclass` lists", d.RuntimeClass)
	}
	pod, err := d.ensureBeacon(ctx)
	if err != nil {
		return nil, fmt.Errorf("the beacon, by which the driver checks NetworkPolicy, does not run: %w", err)
	}
	found := &beacon{uid: pod.UID, address: beaconAddress(pod)}
	reached, unmarked := time.ParseDuration(pod.Annotations[reachedAnnotation])
	if unmarked != nil || recheck {
		mark := "null"
		if reached, err = d.testNetworkPolicy(ctx, found); err == nil {
			mark = strconv.Quote(reached.String())
		}
		// Without the mark the next start only takes longer.
		_ = d.cluster.core.Patch(types.MergePatchType).Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Timeout(apiTimeout).
			Body(fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, reachedAnnotation, mark)).Do(ctx).Error()
	}
	if err != nil {
		return nil, err
	}
	found.silence = silenceFor(reached)
	return found, nil
}

func silenceFor(reached time.Duration) time.Duration {
	return min(max(minSilence, 20*reached), 2*time.Second)
}

// probePod has nothing but a guest.
func (d *kata) probePod(name, role string, key []byte) *corev1.Pod {
	pod := d.barePod(d.beaconNamespace(), name, role, defaultUser, defaultUser)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	pod.Spec.Containers = []corev1.Container{restricted(sandboxContainer, d.GuestImage, guestCommand(imageGuest, key, sandboxPort, "/"), resourcesOf(beaconLimits, 0, 25))}
	return pod
}

// ensureBeacon returns the one beacon that all replicas share. Nobody has its guest's key.
func (d *kata) ensureBeacon(ctx context.Context) (*corev1.Pod, error) {
	namespace := d.beaconNamespace()
	having := func(role string) metav1.LabelSelector {
		return metav1.LabelSelector{MatchLabels: map[string]string{roleLabel: role}}
	}
	err := d.cluster.apply(ctx, append(d.closedNamespace(namespace, map[string]string{}),
		policy(namespace, "beacon", networkingv1.NetworkPolicySpec{
			PodSelector: having("beacon"), PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}, Ingress: []networkingv1.NetworkPolicyIngressRule{{}},
		}),
		policy(namespace, "control", networkingv1.NetworkPolicySpec{
			PodSelector: having("control"), PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeEgress},
			Egress: []networkingv1.NetworkPolicyEgressRule{{To: []networkingv1.NetworkPolicyPeer{{PodSelector: new(having("beacon"))}}}},
		}))...)
	if err != nil {
		return nil, err
	}
	// One that has failed, or is stuck on an image that is no longer the setting, makes way.
	if old := d.beaconPod(); old != nil && !isHealthy(old) && (old.DeletionTimestamp != nil || old.Status.Phase != corev1.PodPending || old.Spec.Containers[0].Image != d.GuestImage) {
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		// A lost node would never confirm it.
		_ = d.cluster.core.Delete().Namespace(namespace).Resource("pods").Name(beaconName).
			Body(fmt.Appendf(nil, `{"gracePeriodSeconds":0,"preconditions":{"uid":%q}}`, old.UID)).Do(bounded).Error()
		if err := d.cluster.await(bounded, func() (bool, error) { return d.beaconPod() == nil || d.beaconPod().UID != old.UID, nil }); err != nil {
			return nil, err
		}
	}
	if d.beaconPod() == nil {
		pod := d.probePod(beaconName, "beacon", []byte(rand.Text()))
		pod.Spec.RuntimeClassName = nil
		delete(pod.Labels, nodeLabel)
		if err := d.cluster.createPod(ctx, pod); err != nil {
			return nil, err
		}
	}
	return d.awaitRunning(ctx, false, func() (*corev1.Pod, bool) { return d.beaconPod(), false })
}

// testNetworkPolicy starts two pods of the RuntimeClass, of which only one may reach the beacon.
func (d *kata) testNetworkPolicy(ctx context.Context, target *beacon) (reached time.Duration, err error) {
	var pods [2]*instance
	var faults [2]error
	var launching sync.WaitGroup
	for index, role := range []string{"control", "trial"} {
		name, key := role+"-"+strings.ToLower(rand.Text()[:8]), []byte(rand.Text())
		defer func() { _ = d.Destroy(context.WithoutCancel(ctx), name) }()
		launching.Go(func() { pods[index], faults[index] = d.launch(ctx, d.probePod(name, role, key), key, driver.Shape{}) })
	}
	if launching.Wait(); cmp.Or(faults[:]...) != nil {
		return 0, fmt.Errorf("a trial pod of the RuntimeClass %s does not run: %w", d.RuntimeClass, cmp.Or(faults[:]...))
	}
	// The best of three, since the first attempt may have waited for the policy.
	for deadline, hits := time.Now().Add(max(d.PolicyPatience, 3*dialTimeout)), 0; hits < 3; {
		took, err := pods[0].sandbox.Reach(ctx, target.address, time.Second)
		switch {
		case err != nil:
			return 0, err
		case took > 0:
			reached, hits = min(cmp.Or(reached, took), took), hits+1
		case time.Now().After(deadline) || backoff.Sleep(ctx, 50*time.Millisecond) != nil:
			return 0, fmt.Errorf("NetworkPolicy cannot be checked, because a pod in the namespace %s that is allowed to does not reach the beacon there", d.beaconNamespace())
		}
	}
	return reached, d.awaitSilence(ctx, pods[1], beacon{address: target.address, silence: silenceFor(reached)})
}

var errUnfiltered = errors.New("the cluster does not enforce NetworkPolicy: a pod under a default-deny policy reaches another; install a network plugin that does, such as Calico or Cilium")

// awaitSilence returns once a pod does not reach a beacon that answers the driver before and after.
func (d *kata) awaitSilence(ctx context.Context, in *instance, target beacon) error {
	answers := func() error {
		conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", target.address)
		if err != nil {
			return fmt.Errorf("NetworkPolicy cannot be checked, because the beacon does not answer: %w", err)
		}
		return conn.Close()
	}
	for deadline := time.Now().Add(d.PolicyPatience); time.Now().Before(deadline); _ = backoff.Sleep(ctx, 20*time.Millisecond) {
		if err := answers(); err != nil {
			return err
		}
		// Two attempts, so that one lost packet does not pass for a policy.
		var took [2]time.Duration
		var faults [2]error
		var trying sync.WaitGroup
		for index := range took {
			trying.Go(func() { took[index], faults[index] = in.sandbox.Reach(ctx, target.address, target.silence) })
		}
		trying.Wait()
		if err := cmp.Or(faults[:]...); err != nil {
			return err
		}
		if took[0]+took[1] == 0 {
			return answers()
		}
	}
	return errUnfiltered
}

// awaitPolicy comes before anything of a team's is in the pod, so the guest's word can be taken.
func (d *kata) awaitPolicy(ctx context.Context, in *instance) error {
	target, err := d.awaitClusterCheck(ctx)
	if err != nil {
		return err
	}
	if err := d.awaitSilence(ctx, in, *target); err != nil {
		if ctx.Err() == nil && in.podStatus().Alive {
			select {
			case d.clusterCheck.recheck <- struct{}{}:
			default:
			}
		}
		return api.Errorf(api.CodeUnavailable, "%v", err)
	}
	return nil
}
