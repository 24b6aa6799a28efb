package node

import (
	"crypto/tls"
	"net"
	"net/netip"
	"path/filepath"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/store/vault"
)

// Config describes a node.
type Config struct {
	Bus  *eventlog.Bus
	Cell string
	// Node is the node's name, which must stay the same over restarts.
	Node string
	// Dir holds the node's state, and BlobDir what outlives sandboxes.
	Dir, BlobDir string
	// SnapshotStore is the folder or the URL of the snapshots and templates.
	SnapshotStore string
	// Keyring is the file that opens the secrets in BlobDir.
	Keyring string
	// Sealer opens the values of variables and headers.
	Sealer  *vault.Sealer
	Network Network
	// Guest, Private and Shared are passed on in driver.Settings.
	Guest           string
	Private, Shared []string
	// Listener takes the gateway's requests, which bear Token. Address is its URL.
	Listener       net.Listener
	Address, Token string
	// WarmPool is how many sandboxes of the default shape are kept ready.
	WarmPool     int
	MaxSandboxes int
	// CPUOvercommit and MemoryOvercommit multiply what the backend has into what the node admits.
	CPUOvercommit, MemoryOvercommit float64
	// Ready is called once the scheduler has taken the node in.
	Ready func()
}

// Network is how sandboxes' connections leave the node. Its zero value connects directly.
type Network struct {
	// Proxy is the URL of a company's proxy, and NoProxy lists the hosts that are reached without it.
	Proxy, NoProxy string
	// ExtraCAs are PEM certificates that the node and its sandboxes trust beside the system's.
	ExtraCAs []byte
	// Listeners returns the addresses of Godel's own servers, which no rule opens.
	Listeners func() []netip.AddrPort
	// NodeTLS verifies the other nodes, for links between sandboxes.
	NodeTLS *tls.Config
}

func (c *Config) opener(team string) eventlog.Opener {
	return eventlog.Opener{Bus: c.Bus, Sealer: c.Sealer, Team: team}
}

func (c *Config) alivePath() string      { return filepath.Join(c.Dir, "alive") }
func (c *Config) downloadDir() string    { return filepath.Join(c.Dir, "downloads") }
func (c *Config) recordDir() string      { return filepath.Join(c.Dir, "sandboxes") }
func (c *Config) outputDir() string      { return filepath.Join(c.Dir, "output") }
func (c *Config) hibernationDir() string { return filepath.Join(c.Dir, "asleep") }
func (c *Config) heldMemoryDir() string  { return filepath.Join(c.Dir, "held.v1") }
