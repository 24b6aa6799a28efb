package kata

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/internal/backend/statefile"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	stateVersion = 1
	dialTimeout  = 5 * time.Second
)

// state is what a restarted driver needs of an instance.
type state struct {
	Version   int          `json:"version"`
	Namespace string       `json:"namespace"`
	Key       []byte       `json:"key"`
	Shape     driver.Shape `json:"shape"`
	// IP is set once the pod runs, so that it can be reached while the API server cannot.
	IP string `json:"ip,omitempty"`
	// Restarts is how often the sandbox's container had started anew by then.
	Restarts int32         `json:"restarts,omitempty"`
	Layout   remote.Layout `json:"layout"`
	Bound    bool          `json:"bound,omitempty"`
	// Killed is the driver's own doing. Revived says that the sidecar has taken the sandbox's place.
	Killed  bool `json:"killed,omitempty"`
	Revived bool `json:"revived,omitempty"`
}

// isLost reports whether an earlier run's state could not be read. The pod is then out of reach.
func (s state) isLost() bool { return s.Version == 0 }

// instance is one pod, of the same name.
type instance struct {
	name, dir        string
	syncer           *statefile.Syncer
	sandbox, sidecar *remote.Guest
	// life ends when the instance is destroyed, or the driver closed.
	life context.Context
	end  func()

	mutex sync.Mutex
	state state
	// last is the pod as it was last seen, and deleted says that it is no more.
	last    *corev1.Pod
	deleted bool
}

func (d *kata) instanceDir(name string) string {
	return filepath.Join(d.settings.Dir, "instances", name)
}

func (d *kata) register(name string, stored state) *instance {
	in := &instance{name: name, dir: d.instanceDir(name), syncer: d.syncer, state: stored}
	in.life, in.end = context.WithCancel(d.life)
	in.sandbox, in.sidecar = remote.New(in.dialer(sandboxPort), stored.Key), remote.New(in.dialer(sidecarPort), stored.Key)
	in.sidecar.Places = sidecarPlaces
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.instances[name] = in
	return in
}

// adopt takes up the instances of an earlier run.
func (d *kata) adopt() error {
	return statefile.Adopt(d.instanceDir(""), stateVersion, func(name string, stored state) {
		if in := d.register(name, stored); stored.Bound {
			d.watchDisk(in)
		}
	})
}

func (d *kata) find(name string) (*instance, error) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if in := d.instances[name]; in != nil {
		return in, nil
	}
	return nil, api.Errorf(api.CodeNotFound, "there is no instance %s", name)
}

func (in *instance) copyState() state {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return in.state
}

// store changes the state, and its file. That is synced later, since a spawn would wait for it.
func (in *instance) store(change func(*state)) error {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	change(&in.state)
	err := statefile.Replace(in.dir, in.state)
	if err == nil && in.state.Bound {
		in.syncer.Soon(in.dir, in.dir+"/")
	}
	return err
}

func (in *instance) dialer(port int) func(context.Context) (net.Conn, error) {
	return func(ctx context.Context) (net.Conn, error) {
		// Its address may be another pod's by now.
		if status := in.podStatus(); status.Gone {
			return nil, api.Errorf(api.CodeUnavailable, "%s", status.Cause)
		}
		ip := in.copyState().IP
		if ip == "" {
			return nil, api.Errorf(api.CodeUnavailable, "the pod %s has no address", in.name)
		}
		return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(ip, strconv.Itoa(port)))
	}
}

func (in *instance) closeConns() {
	in.sandbox.Close()
	in.sidecar.Close()
}

// follow hangs up on a pod that has ended, of which a connection would not tell for minutes.
func (d *kata) follow(in *instance, pod *corev1.Pod, deleted bool) {
	in.mutex.Lock()
	before, started := in.last, in.state.IP != ""
	in.last, in.deleted = pod, deleted
	in.mutex.Unlock()
	switch status := in.podStatus(); {
	case status.Gone:
		in.closeConns()
	case !started:
	case pod.DeletionTimestamp != nil && (before == nil || before.DeletionTimestamp == nil):
		in.sandbox.Close()
	case statusOf(pod, sidecarContainer).RestartCount > statusOf(before, sidecarContainer).RestartCount:
		d.workers.Go(func() { _ = in.startSidecar(in.life) })
	}
	d.cluster.notifyChanged()
}

// startSidecar gives the sidecar its key, which it has forgotten if its container has started anew.
func (in *instance) startSidecar(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	return in.sidecar.Start(ctx)
}

func (d *kata) Dial(ctx context.Context, name string) (net.Conn, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	if in.copyState().Revived {
		return in.sidecar.Dial(ctx)
	}
	return in.sandbox.Dial(ctx)
}

func (d *kata) DialSidecar(ctx context.Context, name string) (net.Conn, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	if err := in.startSidecar(ctx); err != nil {
		return nil, err
	}
	return in.sidecar.Dial(ctx)
}

// reportDelay is how long the kubelet gets to say why a container has ended.
const reportDelay = 5 * time.Second

func (d *kata) Inspect(ctx context.Context, name string) (driver.Status, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.Status{}, err
	}
	stored := in.copyState()
	if d.cluster.pods.HasSynced() && cached[corev1.Pod](d.cluster.pods, stored.Namespace, name) == nil && !in.podStatus().Gone &&
		(stored.Namespace == "" || d.cluster.lacksPod(ctx, stored.Namespace, name)) {
		in.mutex.Lock()
		in.deleted = true
		in.mutex.Unlock()
	}
	if status := in.podStatus(); !status.Alive {
		return status, nil
	}
	bounded, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	said, err := in.sandbox.Status(bounded)
	if err == nil && !said.Running {
		bounded, cancel := context.WithTimeout(ctx, reportDelay)
		defer cancel()
		_ = d.cluster.await(bounded, func() (bool, error) { return !in.podStatus().Alive, nil })
	}
	status := in.podStatus()
	// One that was still being made when the driver ended may never answer, and holds nothing.
	if err != nil && status.Alive && status.Bound {
		return status, err
	}
	status.Alive, status.Hits[api.ReasonOutOfMemory] = status.Alive && said.Running, said.OutOfMemory
	return status, nil
}

func (d *kata) Pause(ctx context.Context, name string, paused bool) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if err := in.sandbox.Pause(ctx, paused); in.podStatus().Alive {
		return err
	}
	return nil
}

// killTimeout is for a guest on a node that is lost.
const killTimeout = 10 * time.Second

func (d *kata) Kill(ctx context.Context, name string) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	if in.copyState().isLost() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	// A container that has ended took its processes along.
	if err := in.sandbox.Kill(ctx); err != nil && in.podStatus().Alive {
		return err
	}
	if in.copyState().Revived {
		_ = in.sidecar.Kill(ctx)
	}
	return in.store(func(s *state) { s.Killed = true })
}

// Revive turns to the sidecar, which has git and limits of its own, and is not waiting for a restart.
func (d *kata) Revive(ctx context.Context, name string, _ []byte) error {
	in, err := d.find(name)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if err := in.sidecar.Revive(ctx); err != nil {
		return err
	}
	return in.store(func(s *state) { s.Revived = true })
}

// Destroy leaves a pod that it cannot delete now to observe.
func (d *kata) Destroy(ctx context.Context, name string) (err error) {
	if in, missing := d.find(name); missing == nil {
		stored := in.copyState()
		if stored.Bound {
			// A volume's next sandbox may start before the kubelet has ended this one.
			brief, cancel := context.WithTimeout(ctx, time.Second)
			_ = in.sandbox.Kill(brief)
			cancel()
		}
		in.end()
		if in.closeConns(); stored.Namespace != "" {
			err = d.cluster.deletePod(ctx, stored.Namespace, name)
		}
	}
	d.mutex.Lock()
	delete(d.instances, name)
	d.mutex.Unlock()
	d.syncer.Forget(d.instanceDir(name))
	return errors.Join(err, os.RemoveAll(d.instanceDir(name)))
}
