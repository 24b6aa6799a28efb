package kata

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/kubetest"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/driver/drivertest"
)

const (
	// adminVariable has the kubeconfig of a real cluster to test against, in place of the test cluster.
	adminVariable = "GODEL_TEST_KUBECONFIG"
	// flagsVariable has the driver's flags: those for a real cluster, and in the suite's stack all of them.
	flagsVariable = "GODEL_TEST_KATA_FLAGS"
	stackVariable = "GODEL_TEST_KATA_STACK"
	manifests     = "../../deploy/kubernetes"
)

func TestMain(m *testing.M) {
	if hosttest.Runs(hosttest.CI) && os.Getenv(stackVariable)+os.Getenv(adminVariable) == "" && !kubetest.Inside() && kubetest.Missing() == "" {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
		err := kubetest.Enter(ctx, os.Args[1:], os.Stdout)
		if stop(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// The cases mostly wait for the kubelet, which looks at its containers once a second.
	_ = flag.Set("test.parallel", "6")
	drivertest.Main(m, func(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
		config, err := configure(strings.Fields(os.Getenv(flagsVariable)))
		if err != nil {
			return nil, err
		}
		return config.Open(ctx, settings)
	})
}

func configure(arguments []string) (config Config, err error) {
	flags := pflag.NewFlagSet("kata", pflag.ContinueOnError)
	config.Flags(flags)
	err = flags.Parse(arguments)
	return config, err
}

// site is the cluster under test.
type site struct {
	// own is nil for a real one.
	own           *kubetest.Cluster
	admin, driver kubetest.Kubeconfig
	flags         []string
}

// shared is started by the first test that needs it.
var shared = sync.OnceValues(func() (*site, error) {
	ctx, s := context.Background(), &site{admin: kubetest.Kubeconfig(os.Getenv(adminVariable))}
	programs, _, err := hosttest.BuildPrograms("godel-guest")
	if s.flags = strings.Fields(os.Getenv(flagsVariable)); err == nil && s.admin == "" {
		if s.own, err = kubetest.Start(ctx, filepath.Join(programs, "godel-guest")); err == nil {
			s.admin, s.flags = s.own.Admin, []string{"--kata-guest-image=" + kubetest.Image, "--kata-cpu-request=0", "--kata-memory-request=0", "--kata-policy-timeout=1m"}
		}
	}
	if err == nil {
		_, err = s.admin.Kubectl(ctx, "", "apply", "-f", manifests+"/namespace.yaml", "-f", manifests+"/access.yaml")
	}
	return s, err
})

// anyCluster gives the driver nothing but the access that the manifests do.
func anyCluster(t *testing.T) *site {
	t.Helper()
	hosttest.Require(t, kubetest.Inside() || os.Getenv(adminVariable) != "", kubetest.Missing(), kubetest.Remedy)
	started, err := shared()
	require.NoError(t, err)
	s := *started
	s.driver, err = s.admin.As(t.Context(), "godel", "kata-driver", filepath.Join(t.TempDir(), "driver.conf"))
	require.NoError(t, err)
	s.flags = slices.Concat(s.flags, []string{"--kata-kubeconfig=" + string(s.driver)})
	return &s
}

// ownCluster is for a test that changes or breaks the cluster itself.
func ownCluster(t *testing.T) *site {
	t.Helper()
	if os.Getenv(adminVariable) != "" {
		t.Skip("it would disturb a real cluster")
	}
	return anyCluster(t)
}

func (s *site) kubectl(t *testing.T, arguments ...string) string {
	t.Helper()
	printed, err := s.admin.Kubectl(context.WithoutCancel(t.Context()), "", arguments...)
	require.NoError(t, err)
	return printed
}

func (s *site) apply(t *testing.T, objects string) {
	t.Helper()
	_, err := s.admin.Kubectl(t.Context(), objects, "apply", "--validate=false", "-f", "-")
	require.NoError(t, err)
}

func (s *site) prepare(stack *exec.Cmd) {
	stack.Env = append(stack.Env, stackVariable+"=1", flagsVariable+"="+strings.Join(s.flags, " "))
}

// podsLeft waits until a node has no pods, and returns those that nobody has deleted.
func (s *site) podsLeft(node string) (left []string) {
	ctx, selector := context.Background(), nodeLabel+"="+node
	const living = `go-template={{range .items}}{{if not .metadata.deletionTimestamp}}{{.metadata.name}} {{end}}{{end}}`
	names, err := s.admin.Kubectl(ctx, "", "get", "pods", "-A", "-l", selector, "-o", living)
	_, failed := s.admin.Kubectl(ctx, "", "delete", "pods", "-A", "-l", selector, "--grace-period=1")
	if err := errors.Join(err, failed); err != nil {
		return []string{err.Error()}
	}
	return strings.Fields(names)
}
