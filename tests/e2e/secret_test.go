package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gitserve"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

func (s *stack) setSecret(name, value string, flags ...string) {
	s.t.Helper()
	ended := s.feed(value, append([]string{"secret", "set", name}, flags...)...)
	require.Zero(s.t, ended.code, ended.stderr)
}

// inlineLayer is how a snapshot's manifest holds a small layer.
var inlineLayer = regexp.MustCompile(`inline:([\w-]+)`)

// whereStored lists what has the text, in any file of the stack's, unpacked, or in a process's arguments.
func (s *stack) whereStored(text string) (places []string) {
	forms := []string{text, hex.EncodeToString([]byte(text)), base64.RawStdEncoding.EncodeToString([]byte(text[:len(text)/3*3]))}
	search := func(place string, content []byte) {
		for _, form := range forms {
			if bytes.Contains(content, []byte(form)) {
				places = append(places, place)
			}
		}
	}
	unpacker, err := zstd.NewReader(nil)
	require.NoError(s.t, err)
	defer unpacker.Close()
	_ = filepath.WalkDir(string(s.home), func(path string, entry fs.DirEntry, _ error) error {
		if entry == nil || !entry.Type().IsRegular() {
			return nil
		}
		content, _ := os.ReadFile(path)
		search(path, content)
		if at := bytes.Index(content, []byte("\x28\xb5\x2f\xfd")); at >= 0 {
			unpacked, _ := unpacker.DecodeAll(content[at:], nil)
			search(path+", unpacked", unpacked)
		}
		for _, layer := range inlineLayer.FindAllSubmatch(content, -1) {
			listing, _ := base64.RawURLEncoding.AppendDecode(nil, layer[1])
			search(path+", decoded", listing)
		}
		return nil
	})
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range commands {
		content, _ := os.ReadFile(path)
		search(path, content)
	}
	// Git has compressed the saved work, and the patch beside it says the same in plain text.
	search("the facts", []byte(s.godel("events", "--json")))
	return places
}

func TestNoSecretIsStoredAnywhere(t *testing.T) {
	t.Parallel()
	needsConfinement(t)
	hosttest.RequireProgram(t, "curl", "curl")
	const bound, given, token = "planted-bound-4f7a1c9e", "planted-given-83bd02aa", "planted-token-5e61d7b3"
	server, source, module := gitserve.NewHTTPS(t), gittest.New(t), gittest.New(t)
	module.Commit("inner", "in the submodule\n")
	source.AddSubmodule(module, "module")
	source.Git("config", "-f", ".gitmodules", "submodule.module.url", server.Add("module", module, token))
	source.Git("commit", "-qam", "use the server")
	repo := server.Add("app", source, token)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/model" {
			fmt.Fprint(w, r.Header.Get("X-Api-Key") == bound, " ", r.Header.Get("X-Api-Key"))
		}
		return r.URL.Path == "/model"
	})
	s := newStack(t).with("GIT_SSL_CAINFO=" + server.CAFile)
	s.godel("up", "--", "--egress-ca", server.CAFile)
	s.setSecret("BOUND", bound+"\r\n", "--host", server.Host)
	s.setSecret("GIVEN", given+"\n")
	s.setSecret("TOKEN", token, "--host", server.Host)
	s.fails(1, "standard input", "secret", "set", "NAME", "value")
	s.fails(1, "repo", "spawn", "--repo", repo)
	s.fails(1, "--host", "spawn", "--repo", repo, "--repo-secret", "GIVEN")

	s.godel("template", "build", "built", "--setup-secret", "GIVEN", "--setup", `cat "$GIVEN_FILE"; cksum < "$GIVEN_FILE" > ~/used`)
	flags := []string{"--template", "built", "--repo", repo, "--repo-secret", "TOKEN", "--allow", server.Host, "--secret", "BOUND,GIVEN:env,GIVEN:file"}
	id := s.spawn(append(flags, "--branch", "agent", "--push")...)
	const callModel = `curl -sS -H "X-Api-Key: $BOUND" "$1/model" | tee answer`
	answer := s.godel("exec", id, "--", "sh", "-c", callModel, "sh", server.URL)
	assert.Equal(t, "true "+strings.TrimSpace(s.sh(id, "echo $BOUND")), answer, "the server got the key, and its echo is the placeholder")
	assert.Equal(t, "in the submodule\n"+strings.Repeat("*", 2*len(given)), s.sh(id, `cat module/inner "$GIVEN_FILE"; printf %s "$GIVEN"`))
	s.godel("exec", id, "--", "true", given)
	s.sh(id, "env | grep -v GIVEN= > variables; echo a-control-$((6*7))-that-is-stored > ~/control; sleep 900 >/dev/null 2>&1 &")
	printed := s.godel(append(append([]string{"run"}, flags...), "--", "sh", "-c", `echo "$GIVEN"; base64 "$GIVEN_FILE" >&2`)...)
	assert.Equal(t, strings.Repeat("*", len(given))+"\n", printed)

	s.godel("secret", "rotate-key")
	child := idIn(t, s.godel("fork", id))
	assert.Equal(t, answer, s.godel("exec", child, "--", "sh", "-c", callModel, "sh", server.URL))
	s.godel("rm", id)
	assert.Equal(t, answer, source.Git("show", "agent:answer"), "the work was pushed")

	await(t, "the commands to be in the log", func() bool { return strings.Contains(s.godel("events", "--json", id), `["true","***"]`) })
	assert.Contains(t, strings.Join(s.whereStored("a-control-42-that-is-stored"), " "), "snapshots", "the search reads snapshots")
	for _, value := range []string{bound, given, token} {
		assert.Empty(t, s.whereStored(value), value)
	}
	listed := parse[[]api.Secret](t, s.godel("secret", "ls", "--json"))
	assert.Len(t, listed, 3)
}

func TestPrivateRepositoryOverSSH(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	needsConfinement(t)
	server, key, source := gitserve.NewSSH(t), gitserve.NewKey(t), gittest.New(t)
	repo, s := server.Add("app", source, key), teamsStack(t)
	red, blue := s.newTeam("red", "--repo-url", repo), s.newTeam("blue", "--repo-url", repo)
	red.setSecret("DEPLOY_KEY", string(key.Private), "--host", server.Host)
	red.godel("run", "--repo", repo, "--repo-secret", "DEPLOY_KEY", "--branch", "agent", "--push", "--", "sh", "-c", "echo work > result")
	assert.Equal(t, "work", source.Git("show", "agent:result"))
	assert.Empty(t, s.whereStored(strings.Split(string(key.Private), "\n")[3]))

	blue.fails(1, "DEPLOY_KEY", "spawn", "--repo", repo, "--repo-secret", "DEPLOY_KEY")
	blue.fails(1, "no team", "secret", "ls", "--team", "red")
	assert.JSONEq(t, "[]", blue.godel("secret", "ls", "--json"))
	s.as("--team", "red", "--role", "viewer").fails(1, "viewer", "secret", "rm", "DEPLOY_KEY")
	red.fails(1, "whole installation", "secret", "rotate-key")
}

func TestABoundSecretWithNoRuleIsPointedOut(t *testing.T) {
	t.Parallel()
	s := teamsStack(t)
	red := s.newTeam("red")
	s.godel("team", "set", "red", "--max-allow", "internet")
	red.setSecret("KEY", "made-up", "--host", "api.example.test:443", "--host", "anthropic")
	red.setSecret("UNBOUND", "made-up")
	stderr := func(args ...string) string {
		ended := red.try(slices.Concat(args, []string{"--secret", "KEY,UNBOUND", "--", "true"})...)
		require.Zero(t, ended.code, ended.stderr)
		return strings.TrimSpace(ended.stderr)
	}
	const warning = "godel: the secret KEY is bound to api.example.test:443, anthropic, which no rule allows; the sandbox needs --allow api.example.test:443,anthropic"
	assert.Equal(t, warning, stderr("run"))
	assert.Equal(t, warning, stderr("spawn", "--allow", "api.example.test:80"))
	assert.Empty(t, stderr("run", "--allow", "api.example.test:443,anthropic"))
	assert.Empty(t, stderr("run", "--allow", "models"), "one of its hosts will do")

	red.godel("template", "build", "online", "--allow", "*.example.test", "--setup", "true")
	assert.Empty(t, stderr("run", "--template", "online"))
	s.godel("team", "set", "red", "--allow", "internet:443")
	assert.Empty(t, stderr("run"))
}
