package compat

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
)

// The limits of each container and sandbox.
const cpus, mebibytes = 1, 1024

// testerID is that of the system's ordinary user, tester.
const testerID = 1000

// program is a row of the table.
type program struct {
	name, work string
	// script is in testdata/programs, and must print want.
	script, want string
	// setup runs first; in Godel, as a template's.
	setup string
	// tier is CI unless set.
	tier hosttest.Tier
	// unprivileged runs the script as tester, and not as root.
	unprivileged bool
	nested       bool
	readsLimits  bool
	// waits says that it is idle for most of its time, so that the others can run meanwhile.
	waits bool
}

// mayFailUnderRunc is for what a plain container is not expected to do. Any other failure there is the script's.
func (p program) mayFailUnderRunc() bool { return p.nested || p.readsLimits }

var programs = []program{
	{
		name: "PostgreSQL", work: "Installed by apt in a template's set-up; runs as `postgres`, restarts and answers a parallel query",
		setup:  "DEBIAN_FRONTEND=noninteractive apt-get install -y /opt/compat/postgresql/*.deb",
		script: "postgresql", want: "5000050000\npostgres\npostgres 700",
	},
	{name: "Redis", work: "Runs as `redis`, answers a client and saves in the background", script: "redis", want: "hello\nredis\nredis"},
	{name: "nginx", work: "Serves port 80 from workers that run as `www-data`", script: "nginx", want: "only the worker can read this\nroot\nwww-data"},
	{name: "sshd", work: "Logs an ordinary user in, on a terminal that the user owns", script: "sshd", want: "tester\ntester character special file"},
	{
		name: "cron", work: "Runs a user's crontab as that user",
		script: "cron", want: "tester\ntester tester\ntester crontab", tier: hosttest.All, waits: true,
	},
	{
		name: "su, sudo, chown", work: "Change users and owners; modes and a set-id bit hold",
		script: "users", want: "tester\nroot\nwww-data\nbackup\nonly root gives files away\ndaemon mail\nmodes hold\ngames", unprivileged: true,
	},
	{name: "apt", work: "Fetches packages over HTTP as `_apt`, installs them and purges one", script: "apt", want: "psql (PostgreSQL) 15\nroot ssl-cert 640"},
	{name: "pip", work: "Installs a wheel in a new virtual environment", script: "pip", want: "hello pip", unprivileged: true},
	{name: "npm", work: "Installs a package globally, and runs its install script", script: "npm", want: "hello npm"},
	{name: "gcc", work: "Builds a program with threads, whose leak the sanitizer finds", script: "gcc", want: "joined\n42 byte(s) leaked", unprivileged: true},
	{
		name: "gdb", work: "Stops at a breakpoint, and prints a return value",
		script: "gdb", want: "Breakpoint 1, square (n=7)\nValue returned is $1 = 49\nexited normally", unprivileged: true,
	},
	{name: "strace", work: "Follows a child's calls", script: "strace", want: "\"/etc/debian_version\", O_RDONLY) = 3\nECONNREFUSED", unprivileged: true},
	{
		name: "The JVM", work: "Finds the limits, compiles a program, and allocates 2 GiB with 100 MiB live",
		script: "jvm", want: fmt.Sprintf("2048 MiB, %d CPU, heap fits: true", cpus), readsLimits: true,
	},
	{name: "Node", work: "Finds the limits with the module `os`", script: "node", want: fmt.Sprint(cpus, cpus, mebibytes), readsLimits: true},
	{name: "Python", work: "Finds the limits with the module `os`", script: "python", want: fmt.Sprint(cpus, cpus, mebibytes), readsLimits: true},
	{name: "nproc, lscpu, free", work: "Print the limits", script: "nproc", want: fmt.Sprint(cpus, "\n", cpus, "\n", mebibytes), readsLimits: true},
	{
		name: "Chromium", work: "Renders a page with its own sandbox on",
		script: "chromium", want: "<p>42 from a renderer with its own namespace and filter: True</p>\nPNG", unprivileged: true, nested: true,
	},
	{
		name: "bubblewrap", work: "Runs a command with `--unshare-all` and `--proc`",
		script: "bubblewrap", want: "inner\n/proc/1 /proc/2\nread-only\nwritten", unprivileged: true, nested: true,
	},
	{
		name: "podman", work: "Without root, runs a web server as a second user, with overlay storage, the default network and a published port",
		script: "podman", want: "served by a container\nweb\nweb\nweb\n1\n1000000", unprivileged: true, nested: true,
	},
}

// runner returns what a program's script prints.
type runner func(*testing.T, program) (string, error)

// place is a column of the table.
type place struct {
	name, heading string
	tier          hosttest.Tier
	prepare       func(t *testing.T, system string) runner
}

const asContainer = "runc"

var places = []place{
	// No change to Godel changes this one.
	{asContainer, "`runc`", hosttest.All, underRunc},
	{asRoot, "Godel as root", hosttest.CI, func(t *testing.T, system string) runner { return inJail(t, system, asRoot) }},
	{asUser, "Godel as a user", hosttest.CI, func(t *testing.T, system string) runner { return inJail(t, system, asUser) }},
}

func TestPrograms(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	requireRoot(t)
	system := builtSystem(t)
	var results table
	// t.Parallel would let the programs that wait hold up the rest.
	var running sync.WaitGroup
	for _, where := range places {
		running.Go(func() { t.Run(where.name, func(t *testing.T) { runPrograms(t, where, system, &results) }) })
	}
	running.Wait()
	fmt.Print(results.String())
}

func runPrograms(t *testing.T, where place, system string, results *table) {
	hosttest.Slow(t, where.tier)
	run := where.prepare(t, system)
	var waiting sync.WaitGroup
	defer waiting.Wait()
	for _, p := range programs {
		test := func(t *testing.T) {
			hosttest.Slow(t, cmp.Or(p.tier, hosttest.CI))
			printed, err := run(t, p)
			works := err == nil && printed == p.want
			results.record(p, where, works)
			if !works && where.name == asContainer && p.mayFailUnderRunc() {
				t.Logf("printed %q, with the error %v", printed, err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, p.want, printed)
		}
		if p.waits {
			waiting.Go(func() { t.Run(p.script, test) })
		} else {
			t.Run(p.script, test)
		}
	}
}

// builtSystem returns the folder that .ci/compat-root has written.
func builtSystem(t *testing.T) string {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	system := filepath.Join(cache, "godel-ci", "compat")
	recipe, err := os.ReadFile("../../.ci/compat-root")
	require.NoError(t, err)
	builtBy, _ := os.ReadFile(filepath.Join(system, "recipe"))
	hosttest.Require(t, string(builtBy) == string(recipe), "a Debian system with the programs", "install mmdebstrap, and run `make compat-root` as root")
	return system
}
