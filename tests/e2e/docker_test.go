package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/vmtest"
)

// serveFromAContainer makes an image of the template's busybox, so that it needs no registry.
const serveFromAContainer = `dockerd > /tmp/dockerd.log 2>&1 & engine=$!
until docker info > /dev/null 2>&1; do kill -0 $engine || { cat /tmp/dockerd.log >&2; exit 1; }; sleep 1; done
mkdir -p /tmp/root/bin /tmp/root/srv; cp "$(command -v busybox)" /tmp/root/bin; echo served > /tmp/root/srv/index.html
tar -C /tmp/root -c . | docker import - small > /dev/null
docker run --rm --user 33 --memory 64m small busybox sh -c 'busybox id -u; busybox cat /sys/fs/cgroup/memory.max'
docker run --detach --publish 8080:80 small busybox httpd -f -h /srv > /dev/null
until busybox wget -Y off -qO- http://127.0.0.1:8080/ 2> /dev/null; do test -n "$(docker ps -q)"; sleep 1; done`

func TestDockersEngineRunsInAVM(t *testing.T) {
	hosttest.Slow(t, hosttest.All)
	needsConfinement(t)
	vmtest.Require(t)
	image := os.Getenv("GODEL_DOCKER_IMAGE")
	hosttest.Require(t, image != "", "an image with Docker's engine", "set GODEL_DOCKER_IMAGE to an OCI layout of Debian with docker.io and busybox-static")
	s := upWithVMs(t)
	s.godel("template", "build", "docker", "--image", image)
	vm := s.spawn("--backend", "microvm", "--template", "docker", "--memory", "2Gi")
	assert.Equal(t, "33\n67108864\nserved\n", s.sh(vm, serveFromAContainer))
}
