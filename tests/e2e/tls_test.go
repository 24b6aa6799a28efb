package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// These addresses exist only in the tests' own namespaces.
const serverAddress, driverAddress, userAddress, publisherAddress = "192.0.2.1", "192.0.2.2", "192.0.2.3", "192.0.2.4"

// publishVariable makes the test binary an upstream system, which can then run on another machine.
const publishVariable = "GODEL_E2E_PUBLISH"

// publishAndAwait publishes a spawn, and prints the first sandbox.finished of its team.
func publishAndAwait(request string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := nats.Connect(os.Getenv("NATS_URL"), nats.RootCAs(os.Getenv("NATS_CA")), nats.Timeout(patience))
	if err != nil {
		return err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	team := os.Getenv("GODEL_TEAM")
	consumer, err := js.CreateConsumer(ctx, "GODEL_EVENTS", jetstream.ConsumerConfig{
		Durable: "publisher", FilterSubject: "godel.event." + team + ".sandbox.finished",
	})
	if err != nil {
		return err
	}
	if _, err := js.Publish(ctx, "godel.request."+team+".spawn", []byte(request)); err != nil {
		return err
	}
	message, err := consumer.Next(jetstream.FetchMaxWait(patience))
	if err == nil {
		_, err = os.Stdout.Write(message.Data())
	}
	return err
}

func (s *stack) publisher(script string) *process {
	self, err := os.Executable()
	require.NoError(s.t, err)
	request := (&upstream{t: s.t}).event("remote", script)
	return start(s.t, s.with(publishVariable+"="+string(request)).program(self))
}

// given is the stack with the variables that `godel env --json` printed somewhere.
func (s *stack) given(printed string) *stack {
	var variables []string
	for name, value := range parse[map[string]string](s.t, printed) {
		variables = append(variables, name+"="+value)
	}
	return s.with(variables...)
}

func assertRefused(t *testing.T, p *process, causes ...string) {
	t.Helper()
	ended := p.wait()
	assert.Equal(t, 1, ended.code, "%s", p)
	for _, cause := range causes {
		assert.Contains(t, ended.stderr, cause)
	}
}

func TestTLSBetweenMachines(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	needsConfinement(t)
	t.Parallel()
	authority, stranger := newAuthority(t, "ours"), newAuthority(t, "another")
	hub := newMachine(t, serverAddress)
	worker, laptop, ci := hub.neighbour(driverAddress), hub.neighbour(userAddress), hub.neighbour(publisherAddress)

	server := hub.stack()
	blobs := filepath.Join(server.dir, "blobs")
	server.with(certify(t, &authority, serverAddress, time.Hour).variables()...).godel("up", "--", "--tls-ca", authority.certFile,
		"--listen", "0.0.0.0:7070", "--nats-listen", "0.0.0.0:4222", "--advertise", serverAddress, "--blob-dir", blobs, "--max-sandboxes", "1")
	// With the server's own node full, all that follows runs on the other machine.
	server.spawn()
	server.godel("team", "set", "red")
	printed := server.godel("env", "--team", "red", "--json")
	access := parse[map[string]string](t, printed)
	assert.Equal(t, "https://"+serverAddress+":7070", access["GODEL_URL"])
	assert.Regexp(t, `^tls://.*@`+serverAddress+`:4222$`, access["NATS_URL"])

	node := worker.stack()
	secret, err := os.ReadFile(server.home.Path("secret"))
	require.NoError(t, err)
	require.NoError(t, os.Mkdir(node.home.Path(), 0o700))
	require.NoError(t, os.WriteFile(node.home.Path("secret"), secret, 0o600))
	startDriver := func(own, trusted credential) *process {
		return start(t, node.with(own.variables()...).godeld("worktree-driver", "--node", "far", "--node-listen", driverAddress+":7071",
			"--nats-url", "tls://"+serverAddress+":4222", "--nats-accounts", "--tls-ca", trusted.certFile, "--blob-dir", blobs))
	}
	driverCertificate := certify(t, &authority, driverAddress, time.Hour)
	assertRefused(t, startDriver(driverCertificate, stranger), "unknown authority", "--tls-ca")
	driver := startDriver(driverCertificate, authority)
	driver.says("serving")

	user := laptop.stack().given(printed)
	id := user.spawn()
	assert.Equal(t, "far", user.get(id).Node)
	large := strings.Repeat("0123456789abcdef", 1<<16)
	assert.True(t, user.feed(large, "exec", "-i", id, "--", "cat").stdout == large, "a MiB goes there and back")
	assert.Equal(t, "far away\n", user.godel("run", "--", "echo", "far", "away"))
	user.with("GODEL_CA_FILE="+stranger.certFile).fails(1, "is not trusted", "ls")
	user.with("GODEL_CA_FILE=").fails(1, "set GODEL_CA_FILE", "ls")
	user.with("GODEL_CA_FILE="+authority.keyFile).fails(1, "holds no PEM certificate", "ls")
	user.with("GODEL_URL=http://"+serverAddress+":7070").fails(1, "https://", "ls")

	server.godel("team", "set", "blue")
	system := ci.stack().given(server.godel("env", "--team", "blue", "--json"))
	assertRefused(t, system.with("NATS_CA="+stranger.certFile).publisher("true"), "unknown authority")
	var job api.Sandbox
	fact := parse[api.Event](t, system.publisher("echo over TLS").succeed())
	require.NoError(t, json.Unmarshal(fact.Data, &job))
	assert.Equal(t, []string{"blue", "far", "over TLS\n"}, []string{job.Team, job.Node, job.Stdout})
	assert.Equal(t, "over TLS\n", server.godel("logs", job.ID))

	// A start that nobody asked for has the listeners and the certificate of the last.
	server.endDaemon(syscall.SIGKILL)
	assert.Equal(t, printed, server.godel("env", "--team", "red", "--json"))
	assert.Equal(t, "again\n", user.godel("run", "--", "echo", "again"))

	// The gateway checks a driver's certificate too.
	driver.kill()
	driver = startDriver(certify(t, &stranger, driverAddress, time.Hour), authority)
	driver.says("serving")
	gateway := user.start("exec", id, "--", "true")
	driver.says("bad certificate")
	gateway.kill()
	driver.kill()
	driver = startDriver(driverCertificate, authority)
	driver.says("serving")
	assert.Equal(t, "kept\n", user.sh(id, "echo kept"))
	server.godel("down", "--grace", "0")
	driver.signal(syscall.SIGTERM)
	driver.succeed()
}

func TestListenersOffLoopbackNeedAGoodCertificate(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	hub := newMachine(t, serverAddress)
	laptop := hub.neighbour(userAddress)
	s := hub.stack()
	refused := func(s *stack, cause string, flags ...string) {
		t.Helper()
		assertRefused(t, start(t, s.godeld(flags...)), cause)
	}
	for _, flag := range []string{"--listen", "--node-listen", "--nats-listen"} {
		for _, address := range []string{serverAddress + ":7070", "0.0.0.0:7070", ":7070"} {
			refused(s, fmt.Sprintf("%s: %s is not on loopback, so it needs TLS", flag, address), flag, address)
		}
	}
	own := certify(t, nil, serverAddress, time.Hour)
	secured, listen := s.with(own.variables()...), "--listen="+serverAddress+":7070"
	refused(secured, "give --advertise", "--listen", ":7070")
	refused(secured, "--advertise", listen, "--advertise", "https://"+serverAddress)
	refused(secured, "holds no PEM certificate", listen, "--tls-ca", own.keyFile)
	refused(s, "--tls-cert and --tls-key go together", listen, "--tls-cert", own.certFile)
	refused(secured, "does not match", listen, "--tls-key", newAuthority(t, "another").keyFile)
	refused(s.with(certify(t, nil, userAddress, time.Hour).variables()...), "is no good for "+serverAddress, listen)
	refused(s.with(certify(t, nil, serverAddress, -time.Hour).variables()...), "expired", listen)

	// One certificate that signs itself is enough for all three.
	secured.godel("up", "--", listen, "--nats-listen", serverAddress+":4222", "--node-listen", serverAddress+":7071")
	user := laptop.stack().given(s.godel("env", "--json"))
	assert.Equal(t, "secure\n", user.godel("run", "--", "echo", "secure"))
}
