package kata

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/version"
)

const (
	// apiTimeout covers a restart of the API server. After that the scheduler decides.
	apiTimeout = 15 * time.Second
	// resync is how often each pod is looked at again, in case deleting it failed.
	resync = 30 * time.Second
)

// cluster is the API server, and what the informers know of it. It has plain REST clients, because a
// clientset would link every API group into godeld.
type cluster struct {
	core, node             *rest.RESTClient
	pods, beacons, classes cache.SharedInformer

	mutex sync.Mutex
	// changed is closed when an informer has news.
	changed chan struct{}
	// watchFault is why an informer last failed.
	watchFault error
}

func connect(config Config, node string) (*cluster, error) {
	settings, err := rest.InClusterConfig()
	if config.Kubeconfig != "" {
		settings, err = clientcmd.BuildConfigFromFlags("", config.Kubeconfig)
	}
	if errors.Is(err, rest.ErrNotInCluster) {
		return nil, errors.New("the kata driver is not in a pod, so it needs --kata-kubeconfig")
	} else if err != nil {
		return nil, fmt.Errorf("--kata-kubeconfig: %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), nodev1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	settings.QPS, settings.Burst, settings.UserAgent = 100, 200, "godel/"+version.String()
	settings.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client := func(root string, group schema.GroupVersion) *rest.RESTClient {
		own := rest.CopyConfig(settings)
		own.APIPath, own.GroupVersion = root, &group
		made, failed := rest.RESTClientFor(own)
		err = errors.Join(err, failed)
		return made
	}
	c := &cluster{core: client("/api", corev1.SchemeGroupVersion), node: client("/apis", nodev1.SchemeGroupVersion), changed: make(chan struct{})}
	if err != nil {
		return nil, fmt.Errorf("--kata-kubeconfig: %w", err)
	}
	c.pods = c.inform(c.core, "pods", "", &corev1.Pod{}, metav1.ListOptions{LabelSelector: installationLabel + "=" + config.Namespace + "," + nodeLabel + "=" + labelValue(node)})
	c.beacons = c.inform(c.core, "pods", config.beaconNamespace(), &corev1.Pod{}, metav1.ListOptions{FieldSelector: "metadata.name=" + beaconName})
	c.classes = c.inform(c.node, "runtimeclasses", "", &nodev1.RuntimeClass{}, metav1.ListOptions{FieldSelector: "metadata.name=" + config.RuntimeClass})
	return c, nil
}

func (c *cluster) inform(client *rest.RESTClient, resource, namespace string, kind runtime.Object, only metav1.ListOptions) cache.SharedInformer {
	informer := cache.NewSharedInformer(cache.NewFilteredListWatchFromClient(client, resource, namespace, func(options *metav1.ListOptions) {
		options.LabelSelector, options.FieldSelector = only.LabelSelector, only.FieldSelector
	}), kind, resync)
	// These fail only for an informer that has been started.
	_ = informer.SetWatchErrorHandler(func(_ *cache.Reflector, err error) {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		c.watchFault = err
	})
	_, _ = informer.AddEventHandler(onAny(func(any, bool) { c.notifyChanged() }))
	return informer
}

// onAny calls handle with each object that has come, changed or gone.
func onAny(handle func(object any, deleted bool)) cache.ResourceEventHandler {
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { handle(object, false) },
		UpdateFunc: func(_, object any) { handle(object, false) },
		DeleteFunc: func(object any) {
			if last, missed := object.(cache.DeletedFinalStateUnknown); missed {
				object = last.Obj
			}
			handle(object, true)
		},
	}
}

func (c *cluster) notifyChanged() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *cluster) informers() []cache.SharedInformer {
	return []cache.SharedInformer{c.pods, c.beacons, c.classes}
}

// unsynced says why the informers have not yet had their first listing, or is nil.
func (c *cluster) unsynced() error {
	if c.pods.HasSynced() && c.beacons.HasSynced() && c.classes.HasSynced() {
		return nil
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.watchFault == nil {
		return errors.New("no answer yet")
	}
	return c.watchFault
}

// await tries a condition whenever the informers have news, and each second for the sake of its clocks.
func (c *cluster) await(ctx context.Context, condition func() (bool, error)) error {
	for {
		c.mutex.Lock()
		changed := c.changed
		c.mutex.Unlock()
		if met, err := condition(); met || err != nil {
			return err
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// cached returns nil if the informer has no such object. The caller must not change it.
func cached[T any](informer cache.SharedInformer, namespace, name string) *T {
	object, _, _ := informer.GetStore().GetByKey(cache.NewObjectName(namespace, name).String())
	found, _ := object.(*T)
	return found
}

// retry repeats a call that the API server could not take, or whose answer was lost.
func retry(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	var last error
	for pause := backoff.New(50*time.Millisecond, 2*time.Second); ; {
		err := call(ctx)
		if err == nil || !isTransient(err) {
			return err
		}
		// The timeout says less than the failure before it. client-go's rate limiter reads the clock, and
		// so can fail a moment before ctx has ended.
		if deadline, _ := ctx.Deadline(); last == nil || (ctx.Err() == nil && time.Now().Before(deadline)) {
			last = err
		}
		if pause.Wait(ctx) != nil {
			return last
		}
	}
}

func isTransient(err error) bool {
	refusal, answered := errors.AsType[*apierrors.StatusError](err)
	return !answered || refusal.Status().Code == http.StatusTooManyRequests || refusal.Status().Code >= http.StatusInternalServerError
}

// manifest is an object to apply, and the path of its kind.
type manifest struct {
	group, resource string
	object          metav1.Object
}

const coreGroup, networkingGroup = "/api/v1", "/apis/networking.k8s.io/v1"

func typeOf(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "v1", Kind: kind} }

// apply makes the objects so, in order, whatever others made of them.
func (c *cluster) apply(ctx context.Context, manifests ...manifest) error {
	for _, m := range manifests {
		body, err := json.Marshal(m.object)
		if err != nil {
			return err
		}
		err = retry(ctx, func(ctx context.Context) error {
			namespace := m.object.GetNamespace()
			return c.core.Patch(types.ApplyPatchType).AbsPath(m.group).NamespaceIfScoped(namespace, namespace != "").Resource(m.resource).Name(m.object.GetName()).
				Param("fieldManager", "godel").Param("force", "true").Body(body).Do(ctx).Error()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// createPod takes a pod of that name for its own, from a call whose answer was lost.
func (c *cluster) createPod(ctx context.Context, pod *corev1.Pod) error {
	return retry(ctx, func(ctx context.Context) error {
		// client-go's own retries would hide throttling behind a timeout.
		err := c.core.Post().Namespace(pod.Namespace).Resource("pods").Body(pod).MaxRetries(2).Do(ctx).Error()
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	})
}

// deletePod leaves it to the kubelet to say when the pod is gone, so that its policy outlasts it.
func (c *cluster) deletePod(ctx context.Context, namespace, name string) error {
	err := c.core.Delete().Namespace(namespace).Resource("pods").Name(name).Param("gracePeriodSeconds", "1").Timeout(apiTimeout).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// lacksPod asks the API server itself, since a first listing may come from a replica that lags.
func (c *cluster) lacksPod(ctx context.Context, namespace, name string) bool {
	return apierrors.IsNotFound(c.core.Get().Namespace(namespace).Resource("pods").Name(name).Timeout(apiTimeout).Do(ctx).Error())
}
