// Package kata is the backend whose sandboxes are pods of a Kubernetes RuntimeClass, in a namespace
// for each team.
//
// A pod has two containers with a guest in each. The sandbox's may be of any image. The sidecar has
// Godel's own: it brings the guest along, moves files in and out, and runs git to save the work.
//
// Ordering: a pod is handed out only after it has been seen to reach nothing. Each pod is labelled
// with the one node that made it and has its key, so replicas cannot claim each other's.
// Back-pressure: calls to the API server are paced, and all reading is by informers.
package kata

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"godel.dev/godel/pkg/api"
)

// Backend is the name by which requests ask for it.
const Backend = "kata"

// Config is how the driver is set up. Flags has the defaults.
type Config struct {
	// Kubeconfig is a file, or "" for the service account of the driver's own pod.
	Kubeconfig   string
	RuntimeClass string
	// Namespace is where the drivers' pods are, and starts the name of each that they make.
	Namespace string
	// DriverCIDRs are the addresses of drivers outside the cluster, with commas.
	DriverCIDRs string
	// GuestImage has godel-guest and git. Image is the default template's, by default the same.
	GuestImage, Image string
	// CPURequest and MemoryRequest are the percentages of its limits that a pod reserves.
	CPURequest, MemoryRequest int
	// SparePods is the room in a team's quota for warm pods and those that are ending.
	SparePods     int
	StorageClass  string
	SharedVolumes bool
	// Patience is how long a pod may wait for a node, and then for its runtime.
	Patience time.Duration
	// PolicyPatience is how long a new pod may go unfiltered.
	PolicyPatience time.Duration
}

// Flags defines the settings, with their defaults.
func (c *Config) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.GuestImage, "kata-guest-image", "", "the `image` with godel-guest and git that every pod has; giving it starts the kata driver")
	flags.StringVar(&c.Image, "kata-image", "", "the `image` of sandboxes that name no template (default: the guest's)")
	flags.Var((*absolutePath)(&c.Kubeconfig), "kata-kubeconfig", "the `file` that leads to the cluster (default: this pod's service account)")
	flags.StringVar(&c.RuntimeClass, "kata-runtime-class", "kata", "the `name` of the pods' RuntimeClass")
	flags.StringVar(&c.Namespace, "kata-namespace", "godel", "the drivers' `namespace`; a team's is this, -team- and its name")
	flags.StringVar(&c.DriverCIDRs, "kata-driver-cidr", "", "the `ranges`, with commas, from which drivers outside the cluster reach pods")
	flags.IntVar(&c.CPURequest, "kata-cpu-request", 25, "the `percentage` of its CPU limit that a pod reserves")
	flags.IntVar(&c.MemoryRequest, "kata-memory-request", 100, "the `percentage` of its memory limit that a pod reserves")
	flags.IntVar(&c.SparePods, "kata-spare-pods", 32, "how many pods a team's ResourceQuota allows beyond its caps, for warm pools")
	flags.StringVar(&c.StorageClass, "kata-storage-class", "", "the StorageClass of volumes, by `name` (default: the cluster's)")
	flags.BoolVar(&c.SharedVolumes, "kata-shared-volumes", false, "claim volumes as ReadWriteMany, so that pods on several nodes can have one")
	flags.DurationVar(&c.Patience, "kata-pod-timeout", 2*time.Minute, "how long a pod may wait for a node, and then for its runtime")
	flags.DurationVar(&c.PolicyPatience, "kata-policy-timeout", 15*time.Second, "how long the cluster may take to apply its NetworkPolicy to a new pod")
}

// absolutePath is a flag that outlasts a change of the working directory.
type absolutePath string

func (p *absolutePath) String() string { return string(*p) }
func (p *absolutePath) Type() string   { return "string" }

func (p *absolutePath) Set(path string) (err error) {
	if path != "" {
		path, err = filepath.Abs(path)
	}
	*p = absolutePath(path)
	return err
}

func (c *Config) check() error {
	c.Image = cmp.Or(c.Image, c.GuestImage)
	for _, cidr := range c.driverCIDRs() {
		if _, err := netip.ParsePrefix(cidr); err != nil {
			return fmt.Errorf("--kata-driver-cidr: %q is not a range like 10.0.0.0/24", cidr)
		}
	}
	switch {
	case c.GuestImage == "":
		return errors.New("--kata-guest-image is missing; build the target sandbox of deploy/Dockerfile, and push it where the cluster can pull it")
	case c.RuntimeClass == "":
		return errors.New("--kata-runtime-class is empty; `kubectl get runtimeclass` lists the names")
	case !api.IsName(c.Namespace) || len(c.Namespace) > 30 || strings.HasSuffix(c.Namespace, "-"):
		return fmt.Errorf("--kata-namespace: %q must be at most 30 lower-case letters, digits and inner dashes", c.Namespace)
	case min(c.CPURequest, c.MemoryRequest) < 0 || max(c.CPURequest, c.MemoryRequest) > 100:
		return errors.New("--kata-cpu-request and --kata-memory-request must be from 0 to 100")
	case c.SparePods < 0 || c.SparePods > 100_000:
		return errors.New("--kata-spare-pods must be from 0 to 100000")
	case c.Patience <= 0 || c.PolicyPatience <= 0:
		return errors.New("--kata-pod-timeout and --kata-policy-timeout must be above 0")
	}
	return nil
}

func (c *Config) driverCIDRs() []string {
	return strings.Fields(strings.ReplaceAll(c.DriverCIDRs, ",", " "))
}
