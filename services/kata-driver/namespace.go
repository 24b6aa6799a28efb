package kata

import (
	"context"
	"reflect"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"godel.dev/godel/pkg/api"
)

// teamNamespace has a digest only where a namespace cannot have the team's own name.
func (c *Config) teamNamespace(team string) string {
	if plain := c.Namespace + "-team-" + team; len(plain) <= 63 && !strings.HasSuffix(plain, "-") {
		return plain
	}
	return c.Namespace + "-long-" + team[:min(len(team), 10)] + "-" + digestOf(team)
}

// teamPlace is what was last applied for a team.
type teamPlace struct {
	// applyLock is held while applying, and guards the rest.
	applyLock chan struct{}
	team      api.Team
	applied   []manifest
	appliedAt time.Time
}

// freshFor is a little less than the host leaves between its calls for a team that has not changed.
const freshFor = 4 * time.Minute

func (d *kata) KeepTeam(ctx context.Context, team api.Team) error {
	// The quota depends on the RuntimeClass.
	if _, err := d.awaitClusterCheck(ctx); err != nil {
		return err
	}
	return d.keep(ctx, team.Name, func(place *teamPlace) { place.team = team })
}

func (d *kata) restoreTeam(ctx context.Context, name string) error {
	return d.keep(ctx, name, func(place *teamPlace) { place.applied = nil })
}

func (d *kata) keep(ctx context.Context, name string, change func(*teamPlace)) error {
	d.mutex.Lock()
	place := d.teams[name]
	if place == nil {
		place = &teamPlace{applyLock: make(chan struct{}, 1), team: api.Team{Name: name}}
		d.teams[name] = place
	}
	d.mutex.Unlock()
	select {
	case place.applyLock <- struct{}{}:
		defer func() { <-place.applyLock }()
	case <-ctx.Done():
		return ctx.Err()
	}
	change(place)
	namespace := d.teamNamespace(name)
	wanted := append(d.closedNamespace(namespace, map[string]string{teamLabel: labelValue(name)}), d.quota(namespace, place.team), limitRange(namespace, place.team))
	if time.Since(place.appliedAt) < freshFor && reflect.DeepEqual(wanted, place.applied) {
		return nil
	}
	if err := d.cluster.apply(ctx, wanted...); err != nil {
		return refusal("setting up the namespace "+namespace, err)
	}
	place.applied, place.appliedAt = wanted, time.Now()
	return nil
}

// closedNamespace is one whose pods have no privilege, no token and no network but for the drivers' calls.
func (d *kata) closedNamespace(namespace string, labels map[string]string) []manifest {
	labels[installationLabel], labels["pod-security.kubernetes.io/enforce"] = d.Namespace, "restricted"
	drivers := []networkingv1.NetworkPolicyPeer{{
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: d.Namespace}},
		PodSelector:       &metav1.LabelSelector{MatchLabels: map[string]string{"app.kubernetes.io/component": "kata-driver"}},
	}}
	for _, cidr := range d.driverCIDRs() {
		drivers = append(drivers, networkingv1.NetworkPolicyPeer{IPBlock: &networkingv1.IPBlock{CIDR: cidr}})
	}
	account := func(name string) manifest {
		return manifest{coreGroup, "serviceaccounts", &corev1.ServiceAccount{
			TypeMeta: typeOf("ServiceAccount"), ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, AutomountServiceAccountToken: new(false),
		}}
	}
	return []manifest{
		{coreGroup, "namespaces", &corev1.Namespace{TypeMeta: typeOf("Namespace"), ObjectMeta: metav1.ObjectMeta{Name: namespace, Labels: labels}}},
		policy(namespace, "default-deny", networkingv1.NetworkPolicySpec{
			PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress},
			Ingress: []networkingv1.NetworkPolicyIngressRule{{
				From: drivers, Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(sandboxPort))}, {Port: new(intstr.FromInt32(sidecarPort))}},
			}},
		}),
		account(serviceAccount), account("default"),
	}
}

func policy(namespace, name string, spec networkingv1.NetworkPolicySpec) manifest {
	return manifest{networkingGroup, "networkpolicies", &networkingv1.NetworkPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: "networking.k8s.io/v1", Kind: "NetworkPolicy"},
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: spec,
	}}
}

// smallest is what a quota takes a team's sandboxes to be, where only their sum is capped.
var smallest = api.Resources{CPU: api.Core / 10, Memory: 64 * api.MiB}

// quota backs the team's caps up, which the scheduler enforces exactly. It is wider by what the
// cluster charges beside the sandboxes' own limits: each pod's overhead and sidecar, and the spare pods.
func (d *kata) quota(namespace string, team api.Team) manifest {
	extra, usual := sidecarLimits, team.Defaults.Or(api.DefaultResources)
	if class := cached[nodev1.RuntimeClass](d.cluster.classes, "", d.RuntimeClass); class != nil && class.Overhead != nil {
		extra.CPU += api.CPU(class.Overhead.PodFixed.Cpu().MilliValue())
		extra.Memory += api.Size(class.Overhead.PodFixed.Memory().Value())
	}
	sandboxes, spare := int64(team.MaxSandboxes), int64(d.SparePods)
	hard := corev1.ResourceList{corev1.ResourceServices: resource.MustParse("0")}
	if sandboxes > 0 {
		hard[corev1.ResourcePods] = *resource.NewQuantity(sandboxes+spare, resource.DecimalSI)
	} else {
		sandboxes = max(ceiling(team.MaxCPU, smallest.CPU), ceiling(team.MaxMemory, smallest.Memory))
	}
	if team.MaxCPU > 0 {
		hard[corev1.ResourceLimitsCPU] = cpuOf(team.MaxCPU + api.CPU(spare)*usual.CPU + api.CPU(sandboxes+spare)*extra.CPU)
	}
	if team.MaxMemory > 0 {
		hard[corev1.ResourceLimitsMemory] = bytesOf(team.MaxMemory + api.Size(spare)*usual.Memory + api.Size(sandboxes+spare)*extra.Memory)
	}
	if team.MaxStorage > 0 {
		hard[corev1.ResourceRequestsStorage] = bytesOf(team.MaxStorage)
	}
	return manifest{coreGroup, "resourcequotas", &corev1.ResourceQuota{
		TypeMeta: typeOf("ResourceQuota"), ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "team"}, Spec: corev1.ResourceQuotaSpec{Hard: hard},
	}}
}

func ceiling[T ~int64](sum, each T) int64 { return int64((sum + each - 1) / each) }

func limitRange(namespace string, team api.Team) manifest {
	usual := team.Defaults.Or(api.DefaultResources)
	limits := corev1.LimitRangeItem{
		Type: corev1.LimitTypeContainer, Max: corev1.ResourceList{},
		Default: corev1.ResourceList{corev1.ResourceCPU: cpuOf(usual.CPU), corev1.ResourceMemory: bytesOf(usual.Memory)},
	}
	if team.MaxCPU > 0 {
		limits.Max[corev1.ResourceCPU] = cpuOf(max(team.MaxCPU, usual.CPU, sidecarLimits.CPU))
	}
	if team.MaxMemory > 0 {
		limits.Max[corev1.ResourceMemory] = bytesOf(max(team.MaxMemory, usual.Memory, sidecarLimits.Memory))
	}
	return manifest{coreGroup, "limitranges", &corev1.LimitRange{
		TypeMeta: typeOf("LimitRange"), ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "team"},
		Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{limits}},
	}}
}
