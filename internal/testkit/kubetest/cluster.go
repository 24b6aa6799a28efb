//go:build linux

package kubetest

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// What the cluster has.
const (
	NodeIP   = "10.250.0.1"
	NodeName = "test"
	// Image has godel-guest, git, perl and a shell's usual tools. The node has it from the start.
	Image = "godel.test/sandbox:test"

	server     = "https://" + NodeIP + ":6443"
	containerd = "/run/containerd/containerd.sock"
)

var (
	//go:embed containerd.toml
	containerdConfig string
	//go:embed kubelet.yaml
	kubeletConfig string
	//go:embed objects.yaml
	objects string
)

const networkConfig = `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp",
	"ipam": {"type": "host-local", "subnet": "10.244.0.0/20", "routes": [{"dst": "0.0.0.0/0"}]}}]}`

// volumes is how many claims can be bound. None is used twice.
const volumes = 16

const volume = `---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: volume-%d},
  spec: {capacity: {storage: 1Ti}, accessModes: [ReadWriteOnce, ReadWriteMany], hostPath: {path: %q}}}
`

// Cluster is a running cluster. It ends with its namespaces.
type Cluster struct {
	// Admin may do anything.
	Admin Kubeconfig
	// Policies is its stand-in for a network plugin that enforces NetworkPolicy.
	Policies *Enforcer

	dir       string
	apiServer *exec.Cmd
}

// Kubeconfig is the file of one login.
type Kubeconfig string

// Kubectl returns what kubectl prints. input may be "".
func (k Kubeconfig) Kubectl(ctx context.Context, input string, arguments ...string) (string, error) {
	command := exec.CommandContext(ctx, Program("kubectl"), append([]string{"--kubeconfig", string(k), "--cache-dir", filepath.Join(os.TempDir(), "kubectl")}, arguments...)...)
	command.Stdin = strings.NewReader(input)
	return run(command)
}

// REST is the login as client-go takes it.
func (k Kubeconfig) REST() (*rest.Config, error) {
	return clientcmd.BuildConfigFromFlags("", string(k))
}

// As writes, to path, a login to the same cluster with nothing but a service account's token.
func (k Kubeconfig) As(ctx context.Context, namespace, account, path string) (Kubeconfig, error) {
	token, err := k.Kubectl(ctx, "", "create", "token", "--duration=3h", "-n", namespace, account)
	if err != nil {
		return "", err
	}
	config, err := clientcmd.LoadFromFile(string(k))
	if err == nil {
		err = clientcmd.ResolveLocalPaths(config)
	}
	if err != nil {
		return "", err
	}
	for _, user := range config.AuthInfos {
		*user = clientcmdapi.AuthInfo{Token: token}
	}
	return Kubeconfig(path), clientcmd.WriteToFile(*config, path)
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

// Start returns when pods can run. guest is the path of godel-guest.
func Start(ctx context.Context, guest string) (*Cluster, error) {
	if !Inside() {
		return nil, errors.New("a cluster starts only in the namespaces of Enter")
	}
	c := &Cluster{dir: os.Getenv(dirVariable)}
	c.Admin = Kubeconfig(c.path("admin.conf"))
	starting, cancel := context.WithTimeout(ctx, 4*time.Minute)
	defer cancel()
	if err := c.start(starting, guest); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, c.Logs())
	}
	var err error
	if c.Policies, err = enforce(ctx, c.Admin); err != nil {
		return nil, err
	}
	return c, serveNames(ctx, c.Policies.pods)
}

func (c *Cluster) start(ctx context.Context, guest string) error {
	if err := isolate(c.dir); err != nil {
		return err
	}
	fill := strings.NewReplacer("$DIR", c.dir, "$CGROUP", filepath.Base(c.dir), "$NODE_IP", NodeIP, "$IMAGE", Image, "$PLUGINS", pluginDir()).Replace
	err := errors.Join(c.writeCredentials(), os.Mkdir(c.path("cni"), 0o700))
	for name, content := range map[string]string{"containerd.toml": containerdConfig, "kubelet.yaml": kubeletConfig, "cni/pods.conflist": networkConfig} {
		err = errors.Join(err, os.WriteFile(c.path(name), []byte(fill(content)), 0o600))
	}
	if err != nil {
		return err
	}
	group, starting := errgroup.WithContext(ctx)
	group.Go(func() error {
		if _, err := c.daemon("containerd", "--config", c.path("containerd.toml")); err != nil {
			return err
		}
		return c.AddImage(starting, Image, guest)
	})
	group.Go(func() error {
		_, err := c.daemon("etcd", "--data-dir=/var/lib/etcd", "--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379")
		if err != nil {
			return err
		}
		return c.StartAPIServer(starting)
	})
	if err := group.Wait(); err != nil {
		return err
	}
	const controllers = "serviceaccount,resourcequota,namespace,nodelifecycle,persistentvolume-binder,pvc-protection,pv-protection,root-ca-cert-publisher," +
		"deployment,replicaset,statefulset,job"
	alone := []string{"--kubeconfig", string(c.Admin), "--leader-elect=false", "--secure-port=0"}
	for name, arguments := range map[string][]string{
		"kube-controller-manager": append([]string{"--controllers", controllers, "--flex-volume-plugin-dir=/run/flex", "--root-ca-file", c.path("ca.pem"), "--kube-api-qps=200"}, alone...),
		"kube-scheduler":          alone,
		"kubelet": {
			"--config", c.path("kubelet.yaml"), "--kubeconfig", c.path("node.conf"), "--root-dir", c.path("kubelet"),
			"--hostname-override", NodeName, "--node-ip", NodeIP, "--node-labels=katacontainers.io/kata-runtime=true",
		},
	} {
		if _, err := c.daemon(name, arguments...); err != nil {
			return err
		}
	}
	manifests := []byte(objects)
	for index := range volumes {
		dir := c.path(fmt.Sprint("volume-", index))
		manifests, err = fmt.Appendf(manifests, volume, index, dir), errors.Join(err, os.Mkdir(dir, 0o777), os.Chmod(dir, 0o777))
	}
	if _, failed := c.Admin.Kubectl(ctx, string(manifests), "create", "--validate=false", "-f", "-"); failed != nil || err != nil {
		return errors.Join(err, failed)
	}
	return until(ctx, func() error {
		state, err := c.Admin.Kubectl(ctx, "", "get", "node", NodeName, "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}`)
		if err == nil && state != "True" {
			err = fmt.Errorf("the node is not ready: %s", state)
		}
		return err
	})
}

// AddImage gives the node an image like Image, with those programs in place of godel-guest.
func (c *Cluster) AddImage(ctx context.Context, tag string, programs ...string) error {
	archive := "/run/image.tar"
	defer os.Remove(archive)
	if err := writeImage(archive, tag, programs); err != nil {
		return err
	}
	return until(ctx, func() error {
		_, err := run(exec.CommandContext(ctx, Program("ctr"), "-a", containerd, "-n", "k8s.io", "images", "import", archive))
		return err
	})
}

func until(ctx context.Context, try func() error) error {
	for last := ctx.Err(); ; {
		err := try()
		if err == nil {
			return nil
		}
		if ctx.Err() != nil {
			return errors.Join(last, ctx.Err())
		}
		last = err
		time.Sleep(250 * time.Millisecond)
	}
}

func (c *Cluster) daemon(name string, arguments ...string) (*exec.Cmd, error) {
	log, err := os.OpenFile(c.path(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	command := exec.Command(Program(name), arguments...)
	// No proxy of the host's leads anywhere from here.
	command.Env, command.Stdout, command.Stderr = []string{"PATH=" + os.Getenv("PATH"), "GOGC=400"}, log, log
	return command, command.Start()
}

// StartAPIServer returns when it is ready.
func (c *Cluster) StartAPIServer(ctx context.Context) (err error) {
	c.apiServer, err = c.daemon("kube-apiserver",
		"--etcd-servers=http://127.0.0.1:2379", "--bind-address", NodeIP, "--advertise-address", NodeIP, "--service-cluster-ip-range=10.96.0.0/24",
		"--tls-cert-file", c.path("admin.pem"), "--tls-private-key-file", c.path("key.pem"), "--client-ca-file", c.path("ca.pem"),
		"--service-account-key-file", c.path("key.pem"), "--service-account-signing-key-file", c.path("key.pem"), "--service-account-issuer", server,
		"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction", "--kubelet-preferred-address-types=InternalIP",
		"--kubelet-client-certificate", c.path("admin.pem"), "--kubelet-client-key", c.path("key.pem"), "--kubelet-certificate-authority", c.path("ca.pem"))
	if err != nil {
		return err
	}
	return until(ctx, func() error {
		_, err := c.Admin.Kubectl(ctx, "", "get", "--raw", "/readyz")
		return err
	})
}

// KillAPIServer returns when it has exited.
func (c *Cluster) KillAPIServer() {
	_ = c.apiServer.Process.Kill()
	_ = c.apiServer.Wait()
}

// Logs has the end of each daemon's log.
func (c *Cluster) Logs() string {
	var ends strings.Builder
	paths, _ := filepath.Glob(c.path("*.log"))
	for _, path := range paths {
		content, _ := os.ReadFile(path)
		fmt.Fprintf(&ends, "--- %s\n%s", filepath.Base(path), content[max(0, len(content)-2000):])
	}
	return ends.String()
}
