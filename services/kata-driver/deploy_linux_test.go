package kata

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/kubetest"
)

// overlay changes only the images, and what would not fit on one small node.
const overlay = `resources: [%q]
images:
  - {name: registry.example.com/godel, newName: godel.test/godel, newTag: test}
  - {name: nats, newName: godel.test/godel, newTag: test}
configMapGenerator:
  - {name: kata-settings, namespace: godel, behavior: merge, literals: [
      GODEL_KATA_GUEST_IMAGE=%s, GODEL_KATA_CPU_REQUEST=0, GODEL_KATA_MEMORY_REQUEST=0, GODEL_WARM_POOL=0]}
patches:
  - target: {kind: Deployment|StatefulSet|Job}
    patch: '[{"op": "replace", "path": "/spec/template/spec/containers/0/resources/requests", "value": {"cpu": "10m", "memory": "16Mi"}}]'
  - target: {kind: Deployment}
    patch: '[{"op": "add", "path": "/spec/replicas", "value": 1}]'
`

// TestDeployment follows docs/deploy.md: every service runs in a pod, and the driver on its own service account.
func TestDeployment(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	s, dir := ownCluster(t), t.TempDir()
	t.Parallel()
	built, _, err := hosttest.BuildPrograms("godel", "godeld", "godel-guest")
	require.NoError(t, err)
	nats := filepath.Join(dir, "nats-server")
	output, err := exec.Command("go", "build", "-o", nats, "github.com/nats-io/nats-server/v2").CombinedOutput()
	require.NoError(t, err, "%s", output)
	programs := []string{nats, built + "/godel", built + "/godeld", built + "/godel-guest"}
	require.NoError(t, s.own.AddImage(t.Context(), "godel.test/godel:test", programs...))

	secrets, err := exec.Command(manifests+"/make-secrets", filepath.Join(dir, "secrets")).Output()
	require.NoError(t, err)
	s.apply(t, string(secrets))
	base, err := filepath.Abs(manifests)
	require.NoError(t, err)
	base, err = filepath.Rel(dir, base)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kustomization.yaml"), fmt.Appendf(nil, overlay, base, kubetest.Image), 0o600))
	s.kubectl(t, "apply", "-k", dir, "--warnings-as-errors")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.kubectl(t, "get", "pods", "-n", "godel"))
			logs, _ := s.admin.Kubectl(context.Background(), "", "logs", "-n", "godel", "-l", "app.kubernetes.io/part-of=godel", "--prefix", "--all-containers", "--ignore-errors")
			t.Log(logs)
		}
	})

	s.kubectl(t, "wait", "-n", "godel", "--timeout=5m", "--for=condition=Complete", "job/teams")
	s.kubectl(t, "wait", "-n", "godel", "--timeout=5m", "--for=condition=Available", "deployments", "--all")
	s.kubectl(t, "wait", "-n", "godel", "--timeout=5m", "--for=condition=Ready", "pod/kata-driver-0")
	godel := func(arguments ...string) string {
		return s.kubectl(t, append([]string{"exec", "-n", "godel", "deploy/gateway", "--", "godel"}, arguments...)...)
	}
	id := godel("spawn", "--team", "agents")
	assert.Equal(t, "hello", godel("exec", id, "--", "sh", "-c", "echo hello > file; cat file"))
	assert.Subset(t, strings.Fields(strings.NewReplacer(`"`, " ", ",", " ").Replace(godel("get", id, "--json"))), []string{"kata", "vm", "agents"})
	godel("rm", id)
	assert.Contains(t, godel("diff", id), "+hello")

	address := s.kubectl(t, "get", "pod", "-n", "godel", "nats-0", "-o", "jsonpath={.status.podIP}")
	response, err := http.Get("http://" + address + ":8222/jsz?streams=true&config=true&acc=GODEL")
	require.NoError(t, err)
	defer response.Body.Close()
	described, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Contains(t, string(described), `"num_replicas": 3`)
	assert.NotContains(t, string(described), `"num_replicas": 1`)
}
