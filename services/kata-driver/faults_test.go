package kata

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/pkg/api"
)

// These ends take a cgroup v2 node, or gigabytes of files, so the statuses are written out.
func TestFateOfAPod(t *testing.T) {
	evicted := func(message string) corev1.PodStatus {
		return corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted", Message: message}
	}
	killed := corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137}}
	for name, c := range map[string]struct {
		status      corev1.PodStatus
		reason      api.Reason
		alive, gone bool
	}{
		"out of memory":        {status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: sandboxContainer, State: killed}}}, reason: api.ReasonOutOfMemory},
		"and restarted":        {status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: sandboxContainer, RestartCount: 1, LastTerminationState: killed}}}, reason: api.ReasonOutOfMemory},
		"only the sidecar":     {status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: sidecarContainer, State: killed}}}, alive: true},
		"over its disk":        {status: evicted("Pod ephemeral local storage usage exceeds the total limit of containers 52Gi. "), reason: api.ReasonDiskLimit, gone: true},
		"its node under siege": {status: evicted("The node was low on resource: memory. "), reason: api.ReasonEvicted, gone: true},
	} {
		status := (&instance{sidecar: new(remote.Guest), state: state{IP: "10.244.0.2"}, last: &corev1.Pod{Status: c.status}}).podStatus()
		assert.Equal(t, []any{c.reason, c.alive, c.gone}, []any{status.Reason, status.Alive, status.Gone}, name)
	}
}

func TestEveryTeamHasANamespaceOfItsOwn(t *testing.T) {
	config, seen := Config{Namespace: strings.Repeat("n", 30)}, map[string]bool{}
	for _, team := range []string{"a", "a-", "a--", strings.Repeat("a", 62) + "b", strings.Repeat("a", 63), strings.Repeat("a", 62) + "-"} {
		namespace := config.teamNamespace(team)
		assert.Empty(t, append(validation.IsDNS1123Label(namespace), validation.IsValidLabelValue(labelValue(team))...), team)
		assert.NotContains(t, seen, namespace)
		seen[namespace] = true
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for flag, change := range map[string]func(*Config){
		"--kata-guest-image": func(c *Config) { c.GuestImage = "" },
		"--kata-driver-cidr": func(c *Config) { c.DriverCIDRs = "10.0.0.0/8,10.1.1.1" },
		"--kata-namespace":   func(c *Config) { c.Namespace = "Godel" },
		"--kata-cpu-request": func(c *Config) { c.CPURequest = 101 },
	} {
		config := Config{GuestImage: "image", RuntimeClass: "kata", Namespace: "godel", Patience: 1, PolicyPatience: 1}
		assert.NoError(t, config.check())
		change(&config)
		assert.ErrorContains(t, config.check(), flag)
	}
}

func TestAnInstanceWithNoStateMayBeBound(t *testing.T) {
	for name, c := range map[string]struct {
		stored state
		bound  bool
	}{"pooled": {state{Version: stateVersion}, false}, "bound": {state{Version: stateVersion, Bound: true}, true}, "lost": {state{}, true}} {
		assert.Equal(t, c.bound, (&instance{sidecar: new(remote.Guest), state: c.stored}).podStatus().Bound, name)
	}
	d := &kata{instances: map[string]*instance{"lost": {}}}
	assert.NoError(t, d.Kill(t.Context(), "lost"))
}
