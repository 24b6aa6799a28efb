//go:build linux

package kubetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

// Client returns a client of the core group, or of networking's.
func (k Kubeconfig) Client(group schema.GroupVersion) (*rest.RESTClient, error) {
	config, err := k.REST()
	scheme := runtime.NewScheme()
	if err := errors.Join(err, corev1.AddToScheme(scheme), networkingv1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	config.GroupVersion, config.APIPath, config.QPS = &group, "/apis", -1
	if config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion(); group.Group == "" {
		config.APIPath = "/api"
	}
	return rest.RESTClientFor(config)
}

// Enforcer turns every NetworkPolicy into nftables rules in the cluster's network namespace. Like
// some real ones it learns of a pod from the API server, so a new pod is unfiltered at first.
type Enforcer struct {
	pods, namespaces, policies cache.SharedInformer

	mutex   sync.Mutex
	off     bool
	applied string
}

func enforce(ctx context.Context, admin Kubeconfig) (*Enforcer, error) {
	core, err := admin.Client(corev1.SchemeGroupVersion)
	networking, failed := admin.Client(networkingv1.SchemeGroupVersion)
	if err := cmp.Or(err, failed); err != nil {
		return nil, err
	}
	changed := make(chan struct{}, 1)
	note := func(any) {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	inform := func(client *rest.RESTClient, resource string, kind runtime.Object) cache.SharedInformer {
		informer := cache.NewSharedInformer(cache.NewListWatchFromClient(client, resource, "", fields.Everything()), kind, 0)
		_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: note, UpdateFunc: func(_, now any) { note(now) }, DeleteFunc: note})
		_ = informer.SetWatchErrorHandler(func(*cache.Reflector, error) {})
		go informer.RunWithContext(ctx)
		return informer
	}
	e := &Enforcer{
		pods: inform(core, "pods", &corev1.Pod{}), namespaces: inform(core, "namespaces", &corev1.Namespace{}),
		policies: inform(networking, "networkpolicies", &networkingv1.NetworkPolicy{}),
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
			}
			if err := e.update(func() {}); err != nil {
				slog.Error("the test cluster's policies are out of date", "error", err)
			}
		}
	}()
	return e, nil
}

// Switch makes the cluster one that ignores its policies, or enforces them again.
func (e *Enforcer) Switch(on bool) error { return e.update(func() { e.off = !on }) }

// The node itself reaches every pod, as in any cluster. The last chain does kube-proxy's work for one Service.
const ruleset = `flush ruleset
table ip policies {
	chain from_pods {
%s	}
	chain to_pods {
%s	}
	chain between { type filter hook forward priority 0; ct state established,related accept; jump from_pods; jump to_pods; }
	chain to_node { type filter hook input priority 0; ct state established,related accept; jump from_pods; }
	chain services { type nat hook prerouting priority -100; ip daddr 10.96.0.1 tcp dport 443 dnat to ` + NodeIP + `:6443; }
}`

func (e *Enforcer) update(change func()) error {
	e.mutex.Lock()
	defer e.mutex.Unlock()
	change()
	var pods []*corev1.Pod
	for _, object := range e.pods.GetStore().List() {
		if pod := object.(*corev1.Pod); !e.off && pod.Status.PodIP != "" && pod.Status.Phase != corev1.PodFailed && pod.Status.Phase != corev1.PodSucceeded {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.UID, b.UID) })
	var egress, ingress strings.Builder
	for _, pod := range pods {
		e.writeRules(&egress, pod, pods, networkingv1.PolicyTypeEgress, "saddr", "daddr")
		e.writeRules(&ingress, pod, pods, networkingv1.PolicyTypeIngress, "daddr", "saddr")
	}
	wanted := fmt.Sprintf(ruleset, egress.String(), ingress.String())
	if wanted == e.applied {
		return nil
	}
	command := exec.Command(Program("nft"), "-f", "-")
	command.Stdin, e.applied = strings.NewReader(wanted), wanted
	_, err := run(command)
	return err
}

func (e *Enforcer) writeRules(to *strings.Builder, pod *corev1.Pod, pods []*corev1.Pod, direction networkingv1.PolicyType, near, far string) {
	var allowed []string
	isolated := false
	for _, object := range e.policies.GetStore().List() {
		policy := object.(*networkingv1.NetworkPolicy)
		if policy.Namespace != pod.Namespace || !selects(&policy.Spec.PodSelector, pod.Labels) || !slices.Contains(policy.Spec.PolicyTypes, direction) {
			continue
		}
		isolated = true
		rules := policy.Spec.Egress
		if direction == networkingv1.PolicyTypeIngress {
			rules = nil
			for _, rule := range policy.Spec.Ingress {
				rules = append(rules, networkingv1.NetworkPolicyEgressRule{To: rule.From, Ports: rule.Ports})
			}
		}
		for _, rule := range rules {
			for _, peer := range e.peers(rule.To, policy.Namespace, pods, far) {
				if len(rule.Ports) == 0 {
					allowed = append(allowed, peer)
				}
				for _, port := range rule.Ports {
					allowed = append(allowed, fmt.Sprint(peer, " ", strings.ToLower(string(*port.Protocol)), " dport ", port.Port.IntValue()))
				}
			}
		}
	}
	for _, match := range slices.Sorted(slices.Values(allowed)) {
		fmt.Fprintf(to, "ip %s %s %s return\n", near, pod.Status.PodIP, match)
	}
	if isolated {
		fmt.Fprintf(to, "ip %s %s drop\n", near, pod.Status.PodIP)
	}
}

// peers returns a match on the far address for each. No peers means any.
func (e *Enforcer) peers(peers []networkingv1.NetworkPolicyPeer, namespace string, pods []*corev1.Pod, far string) (matches []string) {
	if len(peers) == 0 {
		return []string{""}
	}
	for _, peer := range peers {
		if block := peer.IPBlock; block != nil {
			if !strings.Contains(block.CIDR, ":") {
				matches = append(matches, strings.Join(append([]string{"ip " + far + " " + block.CIDR}, block.Except...), " ip "+far+" != "))
			}
			continue
		}
		for _, pod := range pods {
			inScope := pod.Namespace == namespace
			if peer.NamespaceSelector != nil {
				object, found, _ := e.namespaces.GetStore().GetByKey(pod.Namespace)
				inScope = found && selects(peer.NamespaceSelector, object.(*corev1.Namespace).Labels)
			}
			if inScope && (peer.PodSelector == nil || selects(peer.PodSelector, pod.Labels)) {
				matches = append(matches, "ip "+far+" "+pod.Status.PodIP)
			}
		}
	}
	return matches
}

func selects(selector *metav1.LabelSelector, set map[string]string) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(set))
}
