package kata

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

type kata struct {
	Config
	settings     driver.Settings
	cluster      *cluster
	breaches     chan driver.Breach
	clusterCheck clusterCheck
	// life ends with Close, which waits for the workers.
	life    context.Context
	end     func()
	workers sync.WaitGroup
	syncer  *statefile.Syncer

	mutex     sync.Mutex
	instances map[string]*instance
	teams     map[string]*teamPlace
	// deleting has the orphans that a worker is seeing to.
	deleting map[string]bool
}

var (
	_ driver.Driver       = (*kata)(nil)
	_ driver.Snapshotter  = (*kata)(nil)
	_ driver.VolumeKeeper = (*kata)(nil)
	_ driver.TeamKeeper   = (*kata)(nil)
	_ driver.Sidecar      = (*kata)(nil)
)

// Open fails only for its settings. A cluster that is down or unfit makes the backend unavailable,
// for as long as it is so.
func (c Config) Open(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	klog.SetSlogLogger(slog.Default())
	connected, err := connect(c, settings.Node)
	if err != nil {
		return nil, err
	}
	d := &kata{
		Config: c, settings: settings, cluster: connected, breaches: make(chan driver.Breach), clusterCheck: clusterCheck{recheck: make(chan struct{}, 1)},
		instances: map[string]*instance{}, teams: map[string]*teamPlace{}, deleting: map[string]bool{}, syncer: statefile.NewSyncer(),
	}
	d.life, d.end = context.WithCancel(context.WithoutCancel(ctx))
	if err := d.loadState(); err != nil {
		_ = d.Close()
		return nil, err
	}
	for _, informer := range connected.informers() {
		// These may be deep in a back-off when the driver closes, and hold nothing that must be waited for.
		go informer.RunWithContext(d.life)
	}
	d.workers.Go(d.watchCluster)
	return d, nil
}

// loadState adopts the instances of an earlier run, before any news of their pods can arrive.
func (d *kata) loadState() error {
	if err := os.MkdirAll(d.instanceDir(""), 0o700); err != nil {
		return err
	}
	if err := d.adopt(); err != nil {
		return err
	}
	_, err := d.cluster.pods.AddEventHandler(onAny(func(object any, deleted bool) { d.observe(object.(*corev1.Pod), deleted) }))
	return err
}

func (d *kata) Describe() driver.Description {
	limits := api.Limits{CPU: api.Enforced, Memory: api.Enforced, Disk: api.Monitored, Pids: api.Unenforced}
	return driver.Description{
		Backend: Backend, LayerOwner: -1, UserID: defaultUser, Fixtures: true, Concurrency: 32,
		// The cluster's scheduler knows its room, which may grow on demand.
		CPU: 4096 * api.Core, Memory: 4096 * api.GiB,
		Capabilities: api.Capabilities{
			Isolations: map[api.Isolation]api.Limits{api.IsolationVM: limits}, Monitor: "RuntimeClass " + d.RuntimeClass,
			LimitsAdvice: "a pod cannot have a process limit of its own; the kubelet's podPidsLimit sets one for all",
			Pause:        true, Snapshots: true, Images: true, Volumes: true,
		},
	}
}

func (d *kata) Breaches() <-chan driver.Breach { return d.breaches }

// List leaves out the pods of which the driver has no folder, since observe removes those.
func (d *kata) List(context.Context) ([]string, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	return slices.Collect(maps.Keys(d.instances)), nil
}

// observe acts on what the informer says of one of this node's pods.
func (d *kata) observe(pod *corev1.Pod, deleted bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	switch in := d.instances[pod.Name]; {
	case d.life.Err() != nil:
	case in != nil:
		d.follow(in, pod, deleted)
	case !deleted && !isDestroyed(pod) && !d.deleting[pod.Name]:
		d.deleting[pod.Name] = true
		d.workers.Go(func() {
			if err := d.cluster.deletePod(d.life, pod.Namespace, pod.Name); err != nil && d.life.Err() == nil {
				slog.Warn("a pod of no sandbox was not deleted; trying again", "namespace", pod.Namespace, "pod", pod.Name, "error", err)
			}
			d.mutex.Lock()
			defer d.mutex.Unlock()
			delete(d.deleting, pod.Name)
		})
	}
}

func isDestroyed(pod *corev1.Pod) bool {
	return pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds <= 1
}

func (d *kata) Close() error {
	d.mutex.Lock()
	d.end()
	for _, in := range d.instances {
		in.closeConns()
	}
	d.mutex.Unlock()
	d.workers.Wait()
	d.syncer.Wait()
	return nil
}
