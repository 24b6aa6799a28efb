package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// natsConfigVariable makes the test binary a NATS server, which a test can then kill outright.
const natsConfigVariable = "GODEL_E2E_NATS_CONFIG"

func serveNATS(config string) error {
	options, err := server.ProcessConfigFile(config)
	if err != nil {
		return err
	}
	external, err := server.NewServer(options)
	if err != nil {
		return err
	}
	external.ConfigureLogger()
	if external.Start(); !external.ReadyForConnections(patience) {
		return errors.New("NATS did not become ready")
	}
	fmt.Println(external.Addr(), "serving")
	external.WaitForShutdown()
	return nil
}

const natsServer = "nats"

// parts are in the order in which they can start.
var parts = []string{natsServer, "scheduler", "billing", "snapshot", "health", "rollout", "worktree-driver", "gateway"}

// split is a stack whose services are separate processes around an external NATS server.
type split struct {
	*stack
	natsConfig, natsAddress string
	flags                   []string
	running                 map[string]*process
}

func newSplit(t *testing.T, accounts bool) *split {
	t.Helper()
	s := &split{stack: newStack(t), natsAddress: "127.0.0.1:-1", running: map[string]*process{}}
	// This also makes the secret.
	s.natsConfig, s.flags = start(t, s.godeld("nats-config")).succeed(), []string{"--nats-accounts"}
	if !accounts {
		s.natsConfig, s.flags = "jetstream: enabled\n", nil
	}
	t.Cleanup(s.stopServices)
	t.Cleanup(func() {
		s.startMissing()
		startUnowned(t, s.command("down", "--grace", "0")).succeed()
	})
	s.startMissing()
	return s
}

func (s *split) startMissing() {
	s.t.Helper()
	for _, part := range parts {
		if old := s.running[part]; old != nil && !old.ended() {
			continue
		}
		command := s.service(part)
		if part == natsServer {
			command = s.natsCommand()
		}
		s.running[part] = startUnowned(s.t, command)
		if s.running[part].says("serving"); part == natsServer {
			s.natsAddress = strings.Fields(s.running[part].stdout.String())[0]
		}
	}
}

func (s *split) service(name string) *exec.Cmd {
	return s.godeld(append([]string{name, "--nats-url", "nats://" + s.natsAddress}, s.flags...)...)
}

func (s *split) writeNATSConfig() (path string) {
	config := filepath.Join(s.dir, "nats.conf")
	text := fmt.Sprintf("listen: %q\nstore_dir: %q\n%s", s.natsAddress, filepath.Join(s.dir, "nats"), s.natsConfig)
	require.NoError(s.t, os.WriteFile(config, []byte(text), 0o600))
	return config
}

// reloadNATS does what the manual asks for after a change to the teams.
func (s *split) reloadNATS(flags ...string) {
	s.t.Helper()
	s.natsConfig = start(s.t, s.godeld(append([]string{"nats-config"}, flags...)...)).succeed()
	s.writeNATSConfig()
	external := s.running[natsServer]
	reloads := func() int { return strings.Count(external.stderr.String(), "Reloaded server configuration") }
	for range 2 {
		before := reloads()
		external.signal(syscall.SIGHUP)
		external.until("NATS to reload", func() bool { return reloads() > before })
	}
}

func (s *split) natsCommand() *exec.Cmd {
	self, err := os.Executable()
	require.NoError(s.t, err)
	return s.with(natsConfigVariable + "=" + s.writeNATSConfig()).program(self)
}

func (s *split) stopServices() {
	for _, running := range s.running {
		defer running.kill()
	}
	for index := len(parts) - 1; index > 0; index-- {
		if service := s.running[parts[index]]; service != nil && !service.ended() {
			service.signal(syscall.SIGTERM)
			assert.Zero(s.t, service.wait().code, "%s", service)
		}
	}
	for _, ended := range s.running {
		if s.t.Failed() {
			s.t.Log(ended)
		}
	}
}
