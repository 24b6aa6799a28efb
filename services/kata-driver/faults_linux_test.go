package kata

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/internal/testkit/kubetest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// bench is a driver with no host around it, and a team of its own.
type bench struct {
	*kata
	t    *testing.T
	team string
}

func randomName() string { return strings.ToLower(rand.Text()[:12]) }

func (s *site) open(t *testing.T, node string, flags ...string) *bench {
	t.Helper()
	config, err := configure(slices.Concat(s.flags, flags))
	require.NoError(t, err)
	opened, err := config.Open(t.Context(), driver.Settings{Node: cmp.Or(node, randomName()), Dir: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, opened.Close()) })
	return &bench{opened.(*kata), t, randomName()}
}

func (b *bench) create(resources api.Resources) (name string, err error) {
	name = randomName()
	if err = b.KeepTeam(b.t.Context(), api.Team{Name: b.team}); err == nil {
		err = b.Create(b.t.Context(), name, []byte(rand.Text()), driver.Shape{Resources: resources.Or(api.DefaultResources), Fixtures: &driver.Fixtures{Team: b.team}})
	}
	if err != nil {
		assert.NoError(b.t, b.Destroy(b.t.Context(), name))
	}
	return name, err
}

// refuses checks that the fault may pass, and which it is.
func (b *bench) refuses(resources api.Resources, code api.Code, cause string) {
	b.t.Helper()
	_, err := b.create(resources)
	require.ErrorContains(b.t, err, cause)
	fault := api.AsError(err)
	assert.Equal(b.t, []any{code, true, ""}, []any{fault.Code, fault.Retryable, fault.Field})
}

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(5 * time.Minute); !condition(); time.Sleep(200 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "it never came about")
	}
}

func TestClusterThatIgnoresNetworkPolicyIsUnavailable(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	b := s.open(t, "", "--kata-namespace=godel-lax", "--kata-policy-timeout=1s")
	eventually(t, func() bool { _, err := b.create(api.Resources{}); return err == nil })
	require.NoError(t, s.own.Policies.Switch(false))
	defer func() { assert.NoError(t, s.own.Policies.Switch(true)) }()
	b.refuses(api.Resources{}, api.CodeUnavailable, "does not enforce NetworkPolicy")
	eventually(t, func() bool { return strings.Contains(b.Pressure(), "does not enforce NetworkPolicy") })
}

func TestBackendIsUnavailableUntilItsRuntimeClassIsThere(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	b := s.open(t, "", "--kata-runtime-class=kata-late")
	b.refuses(api.Resources{}, api.CodeUnavailable, `no RuntimeClass "kata-late"`)
	assert.Contains(t, b.Pressure(), "kata-late")
	s.apply(t, `{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "kata-late"}, "handler": "kata"}`)
	eventually(t, func() bool { return b.Pressure() == "" })
	_, err := b.create(api.Resources{})
	assert.NoError(t, err)
}

func TestUnschedulablePodIsNoOutage(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	b := s.open(t, "", "--kata-cpu-request=100")
	require.NoError(t, b.KeepTeam(t.Context(), api.Team{Name: b.team}))
	b.Patience = 3 * time.Second
	b.refuses(api.Resources{CPU: 4000 * api.Core}, api.CodeExhausted, "unschedulable")
}

func TestFullQuotaIsNoOutage(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	b := s.open(t, "")
	require.NoError(t, b.KeepTeam(t.Context(), api.Team{Name: b.team}))
	s.kubectl(t, "create", "quota", "operators", "-n", b.teamNamespace(b.team), "--hard=limits.memory=1Gi")
	s.kubectl(t, "wait", "--for=jsonpath={.status.hard}", "--timeout=5m", "-n", b.teamNamespace(b.team), "quota/operators")
	b.refuses(api.Resources{}, api.CodeExhausted, "quota")
}

// jail has the API server's own flow control take one new pod of a namespace at a time, and turn the rest away.
const jail = `{"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "PriorityLevelConfiguration", "metadata": {"name": "jail"},
  "spec": {"type": "Limited", "limited": {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}}}
{"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": "jail"},
  "spec": {"priorityLevelConfiguration": {"name": "jail"}, "matchingPrecedence": 100, "rules": [{
    "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": "godel", "name": "kata-driver"}}],
    "resourceRules": [{"verbs": ["create"], "apiGroups": [""], "resources": ["pods"], "namespaces": [%q]}]}]}}`

func TestThrottlingIsNoOutage(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	b := s.open(t, "")
	s.apply(t, fmt.Sprintf(jail, b.teamNamespace(b.team)))
	s.kubectl(t, "wait", "--for=condition=Dangling=false", "--timeout=5m", "flowschema/jail")
	require.NoError(t, b.KeepTeam(t.Context(), api.Team{Name: b.team}))
	core, err := s.driver.Client(corev1.SchemeGroupVersion)
	require.NoError(t, err)
	post := func(body any) error {
		return core.Post().Namespace(b.teamNamespace(b.team)).Resource("pods").Timeout(time.Minute).MaxRetries(0).Body(body).Do(t.Context()).Error()
	}
	// A request whose body never ends has the one place.
	go func() {
		for t.Context().Err() == nil {
			endless, _ := io.Pipe()
			context.AfterFunc(t.Context(), func() { _ = endless.Close() })
			_ = post(endless)
		}
	}()
	eventually(t, func() bool { return apierrors.IsTooManyRequests(post([]byte("{}"))) })
	b.refuses(api.Resources{}, api.CodeRateLimited, "throttling")
}

func TestOwnImageThatCannotBePulledIsAnOutage(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	registry := imagetest.NewRegistry(t)
	registry.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
	s.open(t, "", "--kata-image="+registry.Address+"/default:1").refuses(api.Resources{}, api.CodeUnavailable, "--kata-image")
}

func TestReplicaRemovesItsOwnOrphansAndNoOthersPods(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	first, second := s.open(t, ""), s.open(t, "")
	second.team = first.team
	orphan, err := first.create(api.Resources{})
	require.NoError(t, err)
	kept, err := second.create(api.Resources{})
	require.NoError(t, err)
	_, err = second.Dial(t.Context(), orphan)
	assert.Error(t, err, "a replica has no way to another's pod")

	// The same node comes back without its disk.
	require.NoError(t, first.Close())
	s.open(t, first.settings.Node)
	eventually(t, func() bool {
		return s.kubectl(t, "get", "pods", "-n", first.teamNamespace(first.team), "-o", "name") == "pod/"+kept
	})
	status, err := second.Inspect(t.Context(), kept)
	require.NoError(t, err)
	assert.True(t, status.Alive)
}

func TestDriverCanWriteOnlyToItsOwnNamespaces(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s := ownCluster(t)
	t.Parallel()
	refusal := func(arguments ...string) string {
		_, err := s.driver.Kubectl(t.Context(), "", arguments...)
		return fmt.Sprint(err)
	}
	eventually(t, func() bool {
		return strings.Contains(refusal("create", "namespace", "other", "--dry-run=server"), "start with godel-")
	})
	assert.Contains(t, refusal("create", "namespace", "godel-open"), "restricted")
	assert.Contains(t, refusal("run", "-n", "default", "--image", kubetest.Image, "stray"), "start with godel-")
	for _, access := range []string{"get secrets", "create pods --subresource=exec", "create pods --subresource=portforward", "delete namespaces", "create rolebindings"} {
		answer, _ := s.driver.Kubectl(t.Context(), "", append([]string{"auth", "can-i", "-A"}, strings.Fields(access)...)...)
		assert.Equal(t, "no", answer, access)
	}
}
