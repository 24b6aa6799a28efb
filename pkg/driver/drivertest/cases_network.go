package drivertest

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"syscall"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/events"
)

var networkCases = []Case{
	{Name: "EgressIsDeniedUntilARuleAllowsIt", Run: egressFollowsTheRules},
	{Name: "NoRuleOpensGodelItself", Short: true, Run: noRuleOpensGodel},
	{Name: "OnlyALinkJoinsTwoSandboxes", Run: onlyALinkJoinsSandboxes},
	{Name: "PortCarriesBytesBothWays", Short: true, Run: portCarriesBytes},
	{Name: "BoundSecretNeverEntersTheSandbox", Run: boundSecretStaysOutside},
	{Name: "ProgramsTrustTheNodeButSnapshotsDoNot", Run: programsTrustTheNode},
	{Name: "GivenSecretsAreMaskedInStoredOutput", Run: givenSecretsAreMasked},
	{Name: "RulesAndSecretsHoldAcrossKill9", Alone: true, Run: rulesHoldAcrossKill9},
	{Name: "IsolationNoneRefusesWhatItCannotHold", Run: isolationNoneRefusesRules},
}

// viaProxy asks the proxy of $HTTP_PROXY for the URL $1 with any header $2, and prints the whole answer.
const viaProxy = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new($ENV{HTTP_PROXY} =~ s|http://||r) or die "$!\n"; ($host) = $ARGV[0] =~ m|//([^/]+)|;
print $s "GET $ARGV[0] HTTP/1.0\r\nHost: $host\r\n", $ARGV[1] ? "$ARGV[1]\r\n" : "", "\r\n"; print <$s>' "$1" "$2"`

// upperCaser answers each connection to port 5000, once its input has ended, with that in upper case.
const upperCaser = `perl -MIO::Socket::INET -e '$l = IO::Socket::INET->new(LocalAddr => "127.0.0.1:5000", Listen => 8, ReuseAddr => 1); open F, ">listening";
while ($c = $l->accept) { local $/; print $c uc <$c>; close $c }' >/dev/null 2>&1 &`

// viaTunnel sends "ping" to $1 through the proxy, and prints the proxy's status and the answer.
const viaTunnel = `perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new($ENV{HTTP_PROXY} =~ s|http://||r); print $s "CONNECT $ARGV[0] HTTP/1.1\r\nHost: $ARGV[0]\r\n\r\n";
($status) = <$s> =~ /(\d{3})/; print $status; exit if $status != 200; 1 while <$s> =~ /\S/; print $s "ping"; shutdown $s, 1; print <$s>' "$1"`

// hostServer answers on the host's loopback, and returns its port.
func (t *T) hostServer(handler http.HandlerFunc) string {
	t.Helper()
	t.SkipUnless(t.isConfined(), "a network of its own")
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return portOf(server.URL)
}

func portOf(address string) string {
	parsed, _ := url.Parse(address)
	return parsed.Port()
}

func hello(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello from the host") }

func onHost(port string) string { return "http://host.godel.internal:" + port + "/" }

func (t *T) changeRules(id string, change api.ChangeRules) {
	t.Helper()
	_, err := t.Client.ChangeRules(t.ctx, id, change)
	require.NoError(t, err)
}

func egressFollowsTheRules(t *T) {
	port, other := t.hostServer(hello), t.hostServer(hello)
	id, rule := t.Spawn(api.Spawn{}), "127.0.0.1:"+port
	refused := t.Try(id, viaProxy, onHost(port), "")
	assert.Contains(t, string(refused.Stdout), " 403 ")
	assert.Contains(t, string(refused.Stdout), "--allow "+rule)

	t.changeRules(id, api.ChangeRules{Allow: []string{rule}})
	assert.Contains(t, t.Sh(id, viaProxy, onHost(port), ""), "hello from the host")
	assert.NotContains(t, t.Sh(id, "for i in $(seq 50); do "+viaProxy+"; done", onHost(other), ""), "hello")
	t.changeRules(id, api.ChangeRules{Remove: []string{rule}})
	assert.NotContains(t, t.Sh(id, viaProxy, onHost(port), ""), "hello")

	t.Stop(id)
	counts, reports := map[bool]int{}, 0
	t.Until("every decision is in the log", func() bool {
		counts, reports = map[bool]int{}, 0
		for _, fact := range t.facts(id) {
			var report api.NetworkDecisions
			if fact.Type == events.NetworkDecided.Name && assert.NoError(t, json.Unmarshal(fact.Data, &report)) {
				reports++
			}
			for _, decision := range report.Decisions {
				counts[decision.Allowed] += decision.Count
			}
		}
		return counts[false] >= 52
	})
	assert.Equal(t, map[bool]int{true: 1, false: 52}, counts)
	assert.Less(t, reports, 15, "decisions are counted, not logged one by one")
}

func noRuleOpensGodel(t *T) {
	port := t.hostServer(hello)
	id := t.Spawn(api.Spawn{Allow: []string{"localhost"}})
	assert.Contains(t, t.Sh(id, viaProxy, onHost(port), ""), "hello from the host")
	announced, _ := t.home().Stack()
	bus, err := t.Client.BusAccess(t.ctx, "")
	health, healthErr := t.Client.Health(t.ctx)
	require.NoError(t, cmp.Or(err, healthErr))
	for _, own := range []string{announced.URL, bus.NATSURL, health.Nodes[0].Address} {
		assert.Equal(t, "403", t.Sh(id, viaTunnel, "host.godel.internal:"+portOf(own)))
	}
}

func (t *T) listening() string {
	t.Helper()
	t.SkipUnless(t.isConfined(), "a network of its own")
	id := t.Spawn(api.Spawn{Name: "server-" + strings.ToLower(rand.Text())})
	t.Sh(id, upperCaser)
	t.await(id, "test -e listening")
	return id
}

func onlyALinkJoinsSandboxes(t *T) {
	server := t.listening()
	id, name := t.Spawn(api.Spawn{}), server+".sandbox.godel.internal"
	assert.Equal(t, "403", t.Sh(id, viaTunnel, name+":5000"))
	assert.NotZero(t, t.Try(id, `perl -MIO::Socket::INET -e 'IO::Socket::INET->new("127.0.0.1:5000") or die'`).Code)
	t.changeRules(id, api.ChangeRules{Allow: []string{"sandbox:" + server + ":5000"}})
	assert.Equal(t, "200PING", t.Sh(id, viaTunnel, name+":5000"))
	assert.Equal(t, "403", t.Sh(id, viaTunnel, name+":5001"))

	named, err := t.Client.Get(t.ctx, server)
	require.NoError(t, err)
	t.changeRules(id, api.ChangeRules{Allow: []string{"sandbox:" + named.Name + ":5000"}})
	assert.Equal(t, "200PING", t.Sh(id, viaTunnel, named.Name+".sandbox.godel.internal:5000"))
}

func portCarriesBytes(t *T) {
	id, sent := t.listening(), strings.Repeat("a\x00\r\n", 1<<20)
	conn, err := t.Client.DialPort(t.ctx, id, 5000)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, sent)
	require.NoError(t, err)
	require.NoError(t, relay.CloseWrite(conn))
	answer, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.True(t, string(answer) == strings.ToUpper(sent), "%d bytes came back, or others", len(answer))

	_, err = t.Client.DialPort(t.ctx, id, 5001)
	assert.Contains(t, t.Refused(err, api.CodeUnavailable, ""), "5001")
}

func (t *T) setSecret(value string, binding *api.SecretBinding) (name string) {
	t.Helper()
	name = "KEY_" + uniqueName()
	_, err := t.Client.SetSecret(t.ctx, "", name, []byte(value), binding)
	require.NoError(t, err)
	return name
}

// keyChecker says which key a request had, without repeating it.
func keyChecker(w http.ResponseWriter, r *http.Request) {
	fmt.Fprint(w, "key: ", map[string]string{"first-value": "one", "second-value": "two"}[r.Header.Get("X-Key")], ".")
}

func (t *T) withBoundSecret() (id, name, port string) {
	t.Helper()
	port = t.hostServer(keyChecker)
	name = t.setSecret("first-value", &api.SecretBinding{Hosts: []string{"localhost:" + port}, PlainHTTP: true})
	return t.Spawn(api.Spawn{Allow: []string{"localhost"}, Secret: []string{name}}), name, port
}

func (t *T) sendKey(id, name, port string) string {
	t.Helper()
	return t.Sh(id, `set -- "$1" "X-Key: $`+name+`"; `+viaProxy, onHost(port))
}

func boundSecretStaysOutside(t *T) {
	id, name, port := t.withBoundSecret()
	assert.Contains(t, t.sendKey(id, name, port), "key: one.")
	assert.Contains(t, t.sendKey(id, name, t.hostServer(keyChecker)), "key: .", "another host gets the placeholder")
	assert.NotContains(t, t.Sh(id, "env; grep -rs . /dev/shm /tmp ~ /proc/[0-9]*/environ || true"), "first-value")

	_, err := t.Client.SetSecret(t.ctx, "", name, []byte("second-value"), nil)
	require.NoError(t, err)
	assert.Contains(t, t.sendKey(id, name, port), "key: two.")
	_, err = t.TrySpawn(api.Spawn{Secret: []string{name + ":env"}}, client.SpawnOptions{})
	t.Refused(err, api.CodeForbidden, "secret")
	require.NoError(t, t.Client.RemoveSecret(t.ctx, "", name))
	assert.NotContains(t, t.sendKey(id, name, port), "key: two.")
}

func givenSecretsAreMasked(t *T) {
	t.SkipUnless(t.isConfined(), "files that only the sandbox sees")
	file, variable := t.setSecret("in-a-file\n", nil), t.setSecret("in-a-variable", nil)
	job := t.Job(api.Spawn{Secret: []string{file, variable + ":env"}, Command: Script(fmt.Sprintf(
		`test "$(cat "$%s_FILE") $%s" = "in-a-fil""e in-a-var""iable"; cat "$%[1]s_FILE" >&2; printf 'got %%s, in-a' "$%[2]s"`, file, variable))})
	stdout, stderr := t.logs(job.ID, client.LogOptions{})
	assert.Equal(t, []any{0, "got *************, in-a", "got *************, in-a"}, []any{job.ExitCode, job.Stdout, stdout})
	assert.NotContains(t, job.Stderr+stderr, "in-a-file")

	_, err := t.TrySpawn(api.Spawn{Secret: []string{"MISSING"}}, client.SpawnOptions{})
	assert.ErrorContains(t, err, "MISSING")
}

func rulesHoldAcrossKill9(t *T) {
	id, name, port := t.withBoundSecret()
	other := t.hostServer(hello)
	t.changeRules(id, api.ChangeRules{Remove: []string{"*"}, Allow: []string{"localhost:" + port}})
	t.Restart(syscall.SIGKILL)
	assert.Contains(t, t.sendKey(id, name, port), "key: one.")
	assert.Contains(t, t.Sh(id, viaProxy, onHost(other), ""), " 403 ")
}

func isolationNoneRefusesRules(t *T) {
	t.SkipUnless(!t.isConfined(), "the host's own network")
	name := t.setSecret("handed-over", nil)
	for field, request := range map[string]api.Spawn{"allow": {Allow: []string{"localhost:1"}}, "secret": {Secret: []string{name}}} {
		_, err := t.TrySpawn(request, client.SpawnOptions{})
		t.Refused(err, api.CodeUnsupported, field)
	}
	assert.Equal(t, "11", t.Sh(t.Spawn(api.Spawn{Secret: []string{name + ":env"}}), "echo ${#"+name+"}"))
}
