// Package e2e uses Godel as its users do: through the built programs, HTTP and NATS.
package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/tests/spare"
)

var (
	// programs is the folder of the built programs.
	programs string
	// hostIsolation is the strongest level that this host allows.
	hostIsolation api.Isolation
)

func TestMain(m *testing.M) {
	run := func() (int, error) { return runTests(m) }
	if config := os.Getenv(natsConfigVariable); config != "" {
		run = func() (int, error) { return 0, serveNATS(config) }
	}
	if request := os.Getenv(publishVariable); request != "" {
		run = func() (int, error) { return 0, publishAndAwait(request) }
	}
	if spare.Asked() {
		spare.Serve()
	}
	code, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = 1
	}
	os.Exit(code)
}

func runTests(m *testing.M) (code int, err error) {
	// Children would inherit an ignored signal, but get the default for one that is caught.
	for _, inherited := range []os.Signal{syscall.SIGINT, syscall.SIGHUP} {
		if signal.Ignored(inherited) {
			signal.Notify(make(chan os.Signal, 1), inherited)
		}
	}
	var remove func()
	if programs, remove, err = hosttest.BuildPrograms("godel", "godeld", "godel-guest"); err != nil {
		return 0, err
	}
	defer remove()
	gittest.Isolate()
	if hostIsolation, err = probeHost(); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

func probeHost() (api.Isolation, error) {
	dir, err := os.MkdirTemp("", "godel-e2e-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	probe := exec.Command(filepath.Join(programs, "godeld"), "probe")
	probe.Env, probe.Stderr = []string{"GODEL_HOME=" + dir, "PATH=" + os.Getenv("PATH")}, os.Stderr
	output, err := probe.Output()
	if err != nil {
		return "", fmt.Errorf("godeld probe: %w", err)
	}
	nodes := make([]api.Node, 1)
	err = json.Unmarshal(output, &nodes)
	return strongest(nodes[0]), err
}

func strongest(node api.Node) api.Isolation {
	if _, offered := node.Capabilities.Isolations[api.IsolationProcess]; offered {
		return api.IsolationProcess
	}
	return api.IsolationNone
}
