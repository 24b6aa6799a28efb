package chaos

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

const (
	natsService, driverService = "nats", "worktree-driver"
	otherCell                  = "east"
	// quota is each team's max_sandboxes.
	quota    = 4
	warmPool = 1
)

// organisations has each team's. The organisation otherCell is in the cell of that name.
var organisations = map[string]string{"red": api.DefaultOrganisation, "blue": api.DefaultOrganisation, "green": otherCell}

var teamNames = slices.Sorted(maps.Keys(organisations))

// cluster is three NATS servers and two cells, with two of every service, behind one address.
type cluster struct {
	t         *testing.T
	dir, logs string
	blobs     *disk
	// servers are the NATS servers' own addresses.
	servers   []string
	processes []*process
	// upstream carries the teams' own connections to NATS.
	upstream *link

	admin *client.Client
	// bus is in the services' account, by no link.
	bus *eventlog.Bus
}

func startCluster(t *testing.T) *cluster {
	hosttest.Require(t, unconfined == nil, "namespaces and mounts of its own", "run as root")
	c := &cluster{t: t, dir: newDisk(t, t.TempDir()).dir, upstream: &link{frames: true}}
	c.logs, c.blobs = filepath.Join(cmp.Or(*logDir, c.dir), t.Name()), newDisk(t, filepath.Join(c.dir, "blobs"))
	require.NoError(t, os.MkdirAll(c.logs, 0o755))
	accounts, err := c.godeld(filepath.Join(c.dir, "operator"), "nats-config", "--team", strings.Join(teamNames, ",")).Output()
	require.NoError(t, err)
	c.addNATS(accounts)
	var gateways []string
	for _, replica := range []string{"1", "2"} {
		for _, cell := range []string{api.DefaultCell, otherCell} {
			c.addService("scheduler", cell, replica)
			c.addService(driverService, cell, replica, "--node", cell+"-"+replica, "--node-listen", newAddress(), "--warm-pool", fmt.Sprint(warmPool))
		}
		gateways = append(gateways, newAddress())
		c.addService("gateway", "", replica, "--listen", gateways[len(gateways)-1])
		for _, service := range []string{"billing", "snapshot", "health", "rollout"} {
			c.addService(service, "", replica)
		}
	}
	t.Cleanup(c.close)
	c.serve(c.of(natsService)...)
	c.serve(c.processes...)

	announced, _ := home.Home(c.of("gateway")[0].home).Stack()
	c.admin = client.New("http://"+new(link).to(t, gateways...), announced.Token)
	c.bus = c.connect(servicesLogin(accounts), c.servers)
	c.configure()
	return c
}

func (c *cluster) godeld(home string, args ...string) *exec.Cmd {
	command := exec.Command(filepath.Join(programs, "godeld"), args...)
	command.Env = []string{"GODEL_HOME=" + home, "HOME=" + c.dir, "PATH=" + os.Getenv("PATH")}
	return command
}

func (c *cluster) add(p *process) {
	p.logPath, c.processes = filepath.Join(c.logs, p.name+".log"), append(c.processes, p)
}

const natsConfig = `server_name: %s
listen: %s
http: %s
store_dir: %q
cluster {
  name: godel
  listen: %s
  routes: [%s]
  # Neither servers nor clients may learn of a way round their links.
  advertise: %s
  no_advertise: true
}
include godel.conf
`

func (c *cluster) addNATS(accounts []byte) {
	require.NoError(c.t, os.WriteFile(filepath.Join(c.dir, "godel.conf"), accounts, 0o600))
	var routeAddresses []string
	for number := range 3 {
		name := fmt.Sprint(natsService, "-", number+1)
		config := filepath.Join(c.dir, name+".conf")
		c.add(&process{
			name: name, service: natsService, monitor: newAddress(), disk: newDisk(c.t, filepath.Join(c.dir, name)),
			command: func() *exec.Cmd { return self(roleNATS, config) },
		})
		c.servers, routeAddresses = append(c.servers, newAddress()), append(routeAddresses, newAddress())
	}
	for from, server := range c.processes {
		var routes []string
		for to, peer := range c.processes {
			if to != from {
				route := new(link)
				server.links, peer.links = append(server.links, route), append(peer.links, route)
				routes = append(routes, fmt.Sprintf(`"nats://%s"`, route.to(c.t, routeAddresses[to])))
			}
		}
		config := fmt.Appendf(nil, natsConfig, server.name, c.servers[from], server.monitor, server.disk.dir, routeAddresses[from], strings.Join(routes, ", "), newAddress())
		require.NoError(c.t, os.WriteFile(filepath.Join(c.dir, server.name+".conf"), config, 0o600))
	}
}

// addService gives a replica a home, and a link to NATS, of its own, as on a host of its own.
func (c *cluster) addService(service, cell, replica string, flags ...string) {
	name := strings.Join(strings.Fields(service+" "+cell+" "+replica), "-")
	p := &process{name: name, service: service, cell: cell, home: filepath.Join(c.dir, name), links: []*link{{frames: true}}}
	if service == driverService {
		p.disk = newDisk(c.t, p.home)
	}
	secret, err := os.ReadFile(filepath.Join(c.dir, "operator", "secret"))
	require.NoError(c.t, err)
	require.NoError(c.t, os.MkdirAll(p.home, 0o700))
	require.NoError(c.t, os.WriteFile(filepath.Join(p.home, "secret"), secret, 0o600))
	args := append([]string{
		service, "--cell", cmp.Or(cell, api.DefaultCell), "--blob-dir", c.blobs.dir, "--nats-accounts", "--nats-url", strings.Join(c.through(p.links[0]), ","),
	}, flags...)
	p.command = func() *exec.Cmd { return c.godeld(p.home, args...) }
	if service == driverService {
		p.double = func(ctx context.Context) error {
			return c.double(ctx, p.home, "--cell", cell, "--node", cell+"-"+replica, "--blob-dir", c.blobs.dir, "--nats-accounts", "--nats-url", strings.Join(c.servers, ","))
		}
		p.drain = func(ctx context.Context, undo bool) error {
			_, err := c.admin.Drain(ctx, api.Drain{Node: cell + "-" + replica, Undo: undo})
			return err
		}
	}
	c.add(p)
}

func (c *cluster) through(l *link) (addresses []string) {
	for _, server := range c.servers {
		addresses = append(addresses, l.to(c.t, server))
	}
	return addresses
}

func (c *cluster) connect(login *url.Userinfo, addresses []string) *eventlog.Bus {
	var urls []string
	for _, address := range addresses {
		urls = append(urls, (&url.URL{Scheme: "nats", User: login, Host: address}).String())
	}
	bus, err := eventlog.Connect(strings.Join(urls, ","))
	require.NoError(c.t, err)
	c.t.Cleanup(bus.Close)
	return bus
}

func (c *cluster) of(service string) []*process {
	return slices.DeleteFunc(slices.Clone(c.processes), func(p *process) bool { return p.service != service })
}

func (c *cluster) serve(processes ...*process) {
	c.t.Helper()
	var group errgroup.Group
	for _, p := range processes {
		group.Go(p.serve)
	}
	require.NoError(c.t, group.Wait())
}

func (c *cluster) end(signal syscall.Signal, processes ...*process) {
	c.t.Helper()
	for _, p := range processes {
		require.NoError(c.t, p.end(signal))
	}
}

func (c *cluster) configure() {
	config := api.Config{
		Organisations: []api.Organisation{{Name: otherCell, Cell: otherCell}},
		Prices:        []api.Price{{Backend: worktree.Backend, CPUHour: 36 * api.Dollar, GiBHour: 18 * api.Dollar}},
	}
	for _, name := range teamNames {
		config.Teams = append(config.Teams, api.Team{Name: name, Organisation: organisations[name], Caps: api.Caps{MaxSandboxes: quota}})
	}
	require.NoError(c.t, eventually(func() error {
		_, err := c.admin.Apply(c.t.Context(), config)
		return err
	}))
	health, err := c.admin.Health(c.t.Context())
	require.NoError(c.t, err)
	missing := health.Nodes[0].Capabilities.Missing[api.IsolationProcess]
	hosttest.Require(c.t, missing == "", "confined sandboxes", missing)
}

// leader is the process that the log has as a cell's.
func (c *cluster) leader(cell string) (*process, control.Election) {
	var elected control.Election
	var leader *process
	require.NoError(c.t, eventually(func() (err error) {
		elected, err = c.bus.Leader(c.t.Context(), cell)
		for _, leader = range c.of("scheduler") {
			if !leader.hasExited() && leader.running.Pid == elected.Pid {
				return nil
			}
		}
		return cmp.Or(err, fmt.Errorf("the cell %s has no leader", cell))
	}))
	return leader, elected
}

// close needs no working service to remove the sandboxes, whose cgroups no namespace would take along.
func (c *cluster) close() {
	for _, p := range c.processes {
		assert.NoError(c.t, p.end(syscall.SIGKILL))
		log := p.log(0)
		assert.False(c.t, bytes.Contains(log, []byte("\ngoroutine ")), "%s has crashed", p.name)
		if c.t.Failed() && *logDir == "" {
			c.t.Logf("the end of %s's log:\n%s", p.name, log[max(len(log)-3000, 0):])
		}
	}
	for _, node := range c.of(driverService) {
		dirs, _ := filepath.Glob(filepath.Join(node.home, "nodes", "*", "driver"))
		for _, dir := range dirs {
			ctx := context.Background()
			backend, err := worktree.Open(ctx, driver.Settings{Dir: dir, Guest: filepath.Join(programs, "godel-guest")})
			require.NoError(c.t, err)
			instances, err := backend.List(ctx)
			assert.NoError(c.t, err)
			for _, instance := range instances {
				assert.NoError(c.t, backend.Destroy(ctx, instance))
			}
			assert.NoError(c.t, backend.Close())
		}
	}
}
