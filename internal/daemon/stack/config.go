package stack

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/audit"
	"godel.dev/godel/services/health"
)

// Config is how godeld was asked to run.
type Config struct {
	Home home.Home
	// Guest is the path of godel-guest.
	Guest string

	Listen, NodeListen, NATSListen string
	NATSURL                        string
	NATSAccounts                   bool
	NATSLogin, ProbeListen         string
	NATSReplicas                   int
	Cell, GatewayURL               string
	BlobDir, SnapshotStore         string

	Keyring, PreviewListen, PreviewURL   string
	EgressProxy, EgressNoProxy, EgressCA string

	TLSCert, TLSKey, TLSCA string
	Advertise              string

	Node, Share                     string
	WarmPool, MaxSandboxes          int
	CPUOvercommit, MemoryOvercommit float64

	NodeTimeout time.Duration
	LogFormat   string

	AuditInterval, LogRetention time.Duration

	VMKernel, VMMonitor, VMExclude string
	VMTrustEmulation               bool

	// settings are the flags that are not at their defaults, as variables.
	settings []string
	// shared are the folders in Share.
	shared []string
}

const chosen = " (default: a free port on loopback, kept over restarts)"

// Flags defines godeld's settings, with their defaults.
func (c *Config) Flags(flags *pflag.FlagSet) {
	c.nodeFlags(flags, "local")
	c.otherFlags(flags)
}

// DriverFlags is Flags for a program that only runs a driver, whose node has that name by default.
func (c *Config) DriverFlags(flags *pflag.FlagSet, node string) {
	c.nodeFlags(flags, node)
	flags.StringVar(&c.Guest, "guest", "", "the `path` of godel-guest (default: beside this program)")
	// The other settings keep their defaults.
	c.otherFlags(new(pflag.FlagSet))
}

// nodeFlags are those that a driver reads.
func (c *Config) nodeFlags(flags *pflag.FlagSet, node string) {
	flags.StringVar(&c.NodeListen, "node-listen", "", "the `address` of the driver's data listener"+chosen)
	flags.StringVar(&c.NATSURL, "nats-url", "", "use the NATS server at this `URL`, or a cluster's with commas, instead of an embedded one")
	flags.BoolVar(&c.NATSAccounts, "nats-accounts", false, "that server has the accounts that 'godeld nats-config' prints")
	flags.StringVar(&c.NATSLogin, "nats-login", "", "a `file` with this service's own SERVICE:PASSWORD for that server (default: one that all share)")
	flags.StringVar(&c.ProbeListen, "probe-listen", "", "the `address` at which to answer /healthz, /readyz and /metrics, in plain HTTP (default: none)")
	flags.IntVar(&c.NATSReplicas, "nats-replicas", 0, "how many copies new streams have (default: 3 on a NATS cluster, and else 1)")
	flags.StringVar(&c.Cell, "cell", api.DefaultCell, "the `name` of the cell that this scheduler or driver belongs to")
	flags.StringVar(&c.TLSCert, "tls-cert", "", "a PEM `file` with the certificate chain of the listeners that are not on loopback")
	flags.StringVar(&c.TLSKey, "tls-key", "", "a PEM `file` with that certificate's key")
	flags.StringVar(&c.TLSCA, "tls-ca", "", "a PEM `file` with the authorities that vouch for NATS and the drivers (default: the system's)")
	flags.StringVar(&c.Advertise, "advertise", "", "the `host` by which others reach those listeners (default: the one in each address)")
	flags.StringVar(&c.BlobDir, "blob-dir", "", "the `folder` for saved work and job output, shared by drivers and gateways (default: in GODEL_HOME)")
	flags.StringVar(&c.SnapshotStore, "snapshot-store", "", "the `folder or URL` (s3://, gs://) for snapshots and templates (default: in the blob folder)")
	flags.StringVar(&c.Keyring, "keyring", "", "the `file` with the keys to the secrets (default: in GODEL_HOME)")
	flags.StringVar(&c.EgressProxy, "egress-proxy", "", "send sandboxes' connections through the HTTP proxy at this `URL`")
	flags.StringVar(&c.EgressNoProxy, "egress-no-proxy", "", "the `hosts` that are reached without it, as in NO_PROXY")
	flags.StringVar(&c.EgressCA, "egress-ca", "", "a PEM `file` with further authorities for sandboxes' connections")
	flags.StringVar(&c.LogFormat, "log-format", "text", "text, or json")
	flags.StringVar(&c.Node, "node", node, "this driver's `name`, which no other may have")
	flags.StringVar(&c.Share, "share", "", "the host's `folders`, such as /opt/node, that sandboxes without the host grant see too, with commas")
	flags.IntVar(&c.WarmPool, "warm-pool", 8, "how many sandboxes of the default shape to keep ready")
	flags.IntVar(&c.MaxSandboxes, "max-sandboxes", 2250, "how many sandboxes the node admits; more wait in the queue")
	flags.Float64Var(&c.CPUOvercommit, "cpu-overcommit", 640, "the sum of the sandboxes' CPU limits, as a multiple of the host's CPUs")
	flags.Float64Var(&c.MemoryOvercommit, "memory-overcommit", 125, "the sum of their memory limits, as a multiple of the host's memory")
}

func (c *Config) otherFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Listen, "listen", "", "the gateway's `address`"+chosen)
	flags.StringVar(&c.NATSListen, "nats-listen", "", "the embedded NATS server's `address`"+chosen)
	flags.StringVar(&c.GatewayURL, "gateway-url", "", "the `URL` at which the rlm service reaches a gateway (default: that of the one in GODEL_HOME)")
	flags.StringVar(&c.PreviewListen, "preview-listen", "", "the `address` at which the gateway serves previews of sandboxes' ports"+chosen)
	flags.StringVar(&c.PreviewURL, "preview-url", "", "the `URL` of that listener, below whose host each preview has a name (default: on localhost)")
	flags.DurationVar(&c.NodeTimeout, "node-timeout", health.DefaultNodeTimeout, "how long a silent node is waited for before its sandboxes restart elsewhere")
	flags.DurationVar(&c.AuditInterval, "audit-interval", audit.DefaultInterval, "how often the log's new entries are sealed into the archive")
	c.LogRetention = audit.DefaultRetention
	flags.Var((*days)(&c.LogRetention), "log-retention", "how long sealed entries stay in NATS too; 0 is for good")
	flags.StringVar(&c.VMKernel, "vm-kernel", "", "the `folder` with the microVMs' kernel (default: in GODEL_HOME)")
	flags.StringVar(&c.VMMonitor, "vm-monitor", "auto", "what runs them: auto, firecracker, qemu-kvm, qemu-emulated, or off")
	flags.StringVar(&c.VMExclude, "vm-exclude", "", "`patterns` of the host's system paths that their default template leaves out, with commas")
	flags.BoolVar(&c.VMTrustEmulation, "vm-trust-emulation", false, "count an emulated VM as isolation vm")
}

// ReadVariables fills in what the flags left open from the environment, where --warm-pool is GODEL_WARM_POOL.
func ReadVariables(flags *pflag.FlagSet) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		name := variableOf(flag)
		if value := os.Getenv(name); value != "" && !flag.Changed && flag.Value.Set(value) != nil {
			err = fmt.Errorf("%s: %q is not a valid %s", name, value, flag.Value.Type())
		}
	})
	return err
}

// Complete reads the flags' variables, and checks the result.
func (c *Config) Complete(flags *pflag.FlagSet) (err error) {
	switch err := ReadVariables(flags); {
	case err != nil:
		return err
	case !api.IsName(c.Node) || !api.IsName(c.Node+VMNode):
		return fmt.Errorf("--node: %q must be at most 60 lower-case letters, digits and dashes", c.Node)
	case !slices.Contains([]string{"auto", "firecracker", "qemu-kvm", "qemu-emulated", "off"}, c.VMMonitor):
		return fmt.Errorf("--vm-monitor: %q is not one of auto, firecracker, qemu-kvm, qemu-emulated and off", c.VMMonitor)
	case !api.IsName(c.Cell):
		return fmt.Errorf("--cell: %q must be at most 63 lower-case letters, digits and dashes", c.Cell)
	case c.NATSReplicas < 0 || c.NATSReplicas > 5 || (c.NATSReplicas > 1 && c.NATSURL == ""):
		return fmt.Errorf("--nats-replicas must be between 1 and 5, and above 1 it needs a cluster in --nats-url")
	case (c.TLSCert == "") != (c.TLSKey == ""):
		return fmt.Errorf("--tls-cert and --tls-key go together; give both")
	case net.ParseIP(c.Advertise).IsUnspecified() || (net.ParseIP(c.Advertise) == nil && strings.ContainsAny(c.Advertise, ":/@[]* ")):
		return fmt.Errorf("--advertise: %q must be one host's name or IP address, with no scheme or port", c.Advertise)
	case c.AuditInterval < time.Second || (c.LogRetention != 0 && c.LogRetention < time.Second):
		return fmt.Errorf("--audit-interval must be at least 1s, and --log-retention that or 0")
	case c.LogFormat != "text" && c.LogFormat != "json":
		return fmt.Errorf("--log-format: %q is neither text nor json", c.LogFormat)
	case c.GatewayURL != "" && !strings.HasPrefix(c.GatewayURL, "http://") && !strings.HasPrefix(c.GatewayURL, "https://"):
		return fmt.Errorf("--gateway-url: %q is not a URL like https://godel.example.com:7070", c.GatewayURL)
	case c.NodeTimeout < time.Second:
		return fmt.Errorf("--node-timeout must be at least 1s")
	case c.WarmPool < 0 || c.MaxSandboxes < 1:
		return fmt.Errorf("--warm-pool must be 0 or more, and --max-sandboxes 1 or more")
	case !(c.CPUOvercommit > 0 && c.CPUOvercommit <= 1e6 && c.MemoryOvercommit > 0 && c.MemoryOvercommit <= 1e6):
		return fmt.Errorf("--cpu-overcommit and --memory-overcommit must be above 0 and at most a million")
	}
	if c.shared, err = hostenv.ParseShared(c.Share); err != nil {
		return fmt.Errorf("--share: %w", err)
	}
	if c.Home, err = home.Find(); err != nil {
		return err
	}
	for _, path := range []*string{&c.Guest, &c.NATSLogin, &c.BlobDir, &c.SnapshotStore, &c.Keyring, &c.VMKernel, &c.EgressCA, &c.TLSCert, &c.TLSKey, &c.TLSCA} {
		if *path == "" || strings.Contains(*path, "://") {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	flags.VisitAll(func(flag *pflag.Flag) {
		if value := flag.Value.String(); value != flag.DefValue {
			c.settings = append(c.settings, variableOf(flag)+"="+value)
		}
	})
	if c.BlobDir = cmp.Or(c.BlobDir, c.Home.Path("blobs")); c.Guest != "" {
		return nil
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if self, err = filepath.EvalSymlinks(self); err != nil {
		return err
	}
	c.Guest = filepath.Join(filepath.Dir(self), "godel-guest")
	return nil
}

// UseSavedSettings has Complete fall back on the settings that the home's stack last had. It is for the
// commands that work on that stack. Unless whole is set, those are a lone gateway's if one ran last.
func UseSavedSettings(whole bool) error {
	local, err := home.Find()
	if err != nil {
		return err
	}
	settings, err := local.Settings()
	if last, _ := local.Stack(); !whole && last.URL != "" && !last.Whole {
		settings, err = last.Settings, nil
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if _, given := os.LookupEnv(name); !given {
			err = errors.Join(err, os.Setenv(name, value))
		}
	}
	return err
}

func (c *Config) snapshotStore() string { return cmp.Or(c.SnapshotStore, blob.SnapshotDir(c.BlobDir)) }

// private are the paths that no sandbox and no team is shown.
func (c *Config) private() []string {
	return []string{string(c.Home), c.BlobDir, c.snapshotStore(), c.keyring()}
}

func variableOf(flag *pflag.Flag) string {
	return "GODEL_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}
