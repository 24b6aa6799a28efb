package gitcache

import (
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gitserve"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/pkg/api"
)

const token = "planted-t0ken-%s\\n$x'"

func basic(login string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(login)) }

// private names a repository, with a secret that is bound to each HOST:PORT.
func private(repo, value string, hosts ...string) Source {
	allows := func(host string, port uint16, _ bool) bool {
		return slices.Contains(hosts, net.JoinHostPort(host, strconv.Itoa(int(port))))
	}
	return Source{Team: "team", Repo: repo, Credential: &Credential{Name: "forge", Value: []byte(value), Allows: allows}}
}

func newHTTPS(t *testing.T) *gitserve.HTTP {
	server := gitserve.NewHTTPS(t)
	t.Setenv("GIT_SSL_CAINFO", server.CAFile)
	return server
}

func newHome(t *testing.T) *gittest.Repo {
	home := gittest.Folder(t)
	t.Setenv("HOME", home.Dir)
	return home
}

func addSubmodule(repo, sub *gittest.Repo, url string) {
	const path = "lib"
	repo.AddSubmodule(sub, path)
	repo.Git("config", "--file=.gitmodules", "submodule."+path+".url", url)
	repo.Commit()
}

func (f fixture) open(source Source) *Checkout {
	f.t.Helper()
	k, err := f.Resolve(f.t.Context(), source)
	require.NoError(f.t, err)
	return k
}

func (f fixture) fails(source Source, cause string) {
	f.t.Helper()
	_ = f.failure(source, cause)
}

func (f fixture) failure(source Source, cause string) *api.Error {
	f.t.Helper()
	_, err := f.Resolve(f.t.Context(), source)
	require.ErrorContains(f.t, err, cause)
	assert.NotContains(f.t, err.Error(), token)
	return api.AsError(err)
}

func assertNowhere(t *testing.T, value string, dirs ...string) {
	t.Helper()
	for _, dir := range dirs {
		require.NoError(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
			content, _ := os.ReadFile(path)
			assert.NotContains(t, string(content), value, path)
			return err
		}))
	}
}

// roundTrip checks out a repository with a submodule and an LFS object, and pushes work to it.
func roundTrip(t *testing.T, trace string, serve func(app, lib *gittest.Repo) Source) {
	app, lib, f := gittest.New(t), gittest.New(t), newFixture(t)
	app.TrackLFS("*.bin")
	app.Write("old.bin", "large")
	addSubmodule(app, lib, "../lib.git")
	source, commands, temp := serve(app, lib), spyOnGit(t), t.TempDir()
	t.Setenv("TMPDIR", temp)

	k := f.open(source)
	f.layers(k)
	workspace := f.write(k)
	assert.Equal(t, "hello\n", workspace.Read("lib/README.md"))
	assert.Equal(t, "large", workspace.Read("old.bin"))
	commit := workspace.Commit("new.bin", "larger")
	require.NoError(t, f.push(source, k.Commit(), "feature", saveWork(t, k, workspace)))
	assert.Equal(t, commit, app.Git("rev-parse", "feature"))
	assert.Equal(t, "larger", app.Git("cat-file", "--filters", "feature:new.bin"))

	assert.NotContains(t, commands(), trace)
	assertNowhere(t, trace, f.options.Dir, workspace.Dir)
	assert.Empty(t, modTimes(temp))
}

func TestATokenClonesAndPushes(t *testing.T) {
	server := newHTTPS(t)
	roundTrip(t, "planted", func(app, lib *gittest.Repo) Source {
		server.Add("lib", lib, token)
		return private(server.Add("app", app, token), token+"\r\n", server.Host)
	})
	assert.Equal(t, []string{"x-access-token:" + token}, server.Seen())
}

func TestAKeyClonesAndPushes(t *testing.T) {
	newHome(t)
	server, objects, key := gitserve.NewSSH(t), newHTTPS(t), gitserve.NewKey(t)
	roundTrip(t, strings.Split(string(key.Private), "\n")[4], func(app, lib *gittest.Repo) Source {
		server.Add("app", app, key)
		server.Add("lib", lib, key)
		server.ServeLFS("app", objects.Add("app", app, "ticket"), basic("git:ticket"))
		return private("[git@"+server.Host+"]:app.git", strings.ReplaceAll(string(key.Private), "\n", "\r\n"), server.Host)
	})
	assert.Equal(t, []string{key.Public}, server.Seen())
}

func TestTheUserOfAToken(t *testing.T) {
	t.Parallel()
	server, f := gitserve.NewHTTP(t), newFixture(t)
	url := server.Add("app", gittest.New(t), token)
	f.open(private(url, "in-value:"+token, server.Host))
	f.open(private(strings.Replace(url, "://", "://in-url@", 1), "loser:"+token, server.Host))
	assert.Equal(t, []string{"in-url:" + token, "in-value:" + token}, server.Seen())
}

func TestASecretThatDoesNotFit(t *testing.T) {
	t.Parallel()
	server, f, key := gitserve.NewHTTP(t), newFixture(t), string(gitserve.NewKey(t).Private)
	url := server.Add("app", gittest.New(t), token)
	onlyEncrypted := private(url, token)
	onlyEncrypted.Credential.Allows = func(_ string, _ uint16, encrypted bool) bool { return encrypted }
	for _, c := range []struct {
		source Source
		code   api.Code
		cause  string
	}{
		{private(url, token), api.CodeForbidden, "`godel secret set forge --host " + server.Host + " --plain-http`"},
		{onlyEncrypted, api.CodeForbidden, "over plain HTTP"},
		{private(url, key, server.Host), api.CodeInvalid, "is an SSH key"},
		{private("ssh://"+server.Host+"/app", token, server.Host), api.CodeInvalid, "is a token"},
		{private(url, key[:80], server.Host), api.CodeInvalid, "not a whole"},
		{private(strings.Replace(url, "://", "://a:b@", 1), token, server.Host), api.CodeInvalid, "has a password"},
	} {
		fault := f.failure(c.source, c.cause)
		assert.Equal(t, c.code, fault.Code)
		assert.Equal(t, "repo_secret", fault.Field)
		assert.Equal(t, fault, api.AsError(f.push(c.source, strings.Repeat("1", 40), "feature", "")))
	}
	assert.Empty(t, server.Seen())
}

func TestTheCacheDoesNotOutlastASecretsRights(t *testing.T) {
	t.Parallel()
	server, libs, app, lib, f := gitserve.NewHTTP(t), gitserve.NewHTTP(t), gittest.New(t), gittest.New(t), newFixture(t)
	addSubmodule(app, lib, libs.Add("lib", lib, token, "next"))
	url := server.Add("app", app, token, "next")
	at := func(source Source) Source {
		source.Ref = app.Head()
		return source
	}
	source := at(private(url, token, server.Host, libs.Host))
	k := f.open(source)
	assert.Equal(t, k.Key(), f.open(at(private(url, "next", server.Host, libs.Host))).Key())

	f = openFixture(t, f.options.Dir)
	f.fails(at(Source{Team: "team", Repo: url}), "could not read Username")
	f.fails(at(private(url, token, server.Host)), "--host "+libs.Host)
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			_, err := f.Resolve(t.Context(), at(private(url, []string{token, "wrong"}[i%2], server.Host, libs.Host)))
			assert.Equal(t, i%2 == 0, err == nil, err)
		})
	}
	callers.Wait()
	libs.Add("lib", lib, "next")
	f.fails(source, "lib.git: access was refused, with the secret forge")
	server.Add("app", app, "next")
	f.fails(source, "app.git: access was refused, with the secret forge")
}

func TestSubmodulesElsewhereGetNoSecret(t *testing.T) {
	t.Parallel()
	server, other, app, lib := gitserve.NewHTTP(t), gitserve.NewHTTP(t), gittest.New(t), gittest.New(t)
	addSubmodule(app, lib, other.Add("lib", lib, token))
	source, f := private(server.Add("app", app, token), token, server.Host), newFixture(t)
	f.fails(source, "--host "+other.Host)
	other.Add("lib", lib)
	assert.Equal(t, "hello\n", f.write(f.open(source)).Read("lib/README.md"))
	assert.Empty(t, other.Seen())
}

func TestALocalRepositorysSubmodulesGetTheSecret(t *testing.T) {
	t.Parallel()
	server, app, lib, f := gitserve.NewHTTP(t), gittest.New(t), gittest.New(t), newFixture(t)
	addSubmodule(app, lib, server.Add("lib", lib, token))
	assert.Equal(t, "hello\n", f.write(f.open(private(app.Clone("--bare").Dir, token, server.Host))).Read("lib/README.md"))
}

func TestATokenStaysBehindInARedirect(t *testing.T) {
	t.Parallel()
	server, other, app, f := gitserve.NewHTTP(t), gitserve.NewHTTP(t), gittest.New(t), newFixture(t)
	server.Add("app", app, token)
	other.Add("closed", app, token)
	other.Add("listed", app)
	other.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Method == http.MethodPost {
			gitserve.Challenge(w)
		}
		return r.Method == http.MethodPost
	})
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		when, rest, _ := strings.Cut(r.URL.RequestURI()[1:], "/")
		switch _, _, given := r.BasicAuth(); {
		case when == "app.git":
			return false
		case when == "renamed":
			http.Redirect(w, r, "/app.git/"+rest, http.StatusMovedPermanently)
		case when == "at-once" || given:
			http.Redirect(w, r, other.URL+"/"+rest, http.StatusFound)
		default:
			gitserve.Challenge(w)
		}
		return true
	})
	base := "http://me@" + server.Host
	for _, path := range []string{"/at-once/closed.git", "/at-once/listed.git", "/after-login/closed.git", "/after-login/listed.git"} {
		f.fails(private(base+path, token, server.Host), "git ls-remote")
		assert.Empty(t, other.Seen(), path)
	}
	assert.Equal(t, app.Head(), f.open(private(base+"/renamed", token, server.Host)).Commit())
}

func TestLFSElsewhereGetsNoSecret(t *testing.T) {
	newHome(t)
	app, key := gittest.New(t), gitserve.NewKey(t)
	app.TrackLFS("*.bin")
	web, otherWeb, shell, otherShell := gitserve.NewHTTP(t), gitserve.NewHTTP(t), gitserve.NewSSH(t), gitserve.NewSSH(t)
	byToken := private(web.Add("app", app, token), token, web.Host)
	web.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		_, _, given := r.BasicAuth()
		if given = given && strings.Contains(r.URL.Path, "/lfs/"); given {
			http.Redirect(w, r, otherWeb.URL+r.URL.Path, http.StatusTemporaryRedirect)
		}
		return given
	})
	elsewhere := otherWeb.Add("app", app, token)
	app.Commit("a.bin", "large")
	newFixture(t).fails(byToken, "git lfs")
	app.Commit(".lfsconfig", "[lfs]\nurl = "+elsewhere+"/info/lfs\n")
	newFixture(t).fails(byToken, "git lfs")
	assert.Empty(t, otherWeb.Seen())

	app.Commit(".lfsconfig", "[lfs]\nurl = "+otherShell.Add("app", app, key)+"\n")
	newFixture(t).fails(private(shell.Add("app", app, key), string(key.Private), shell.Host), "Permission denied")
	assert.Empty(t, otherShell.Seen())
}

func TestLFSGivesUpOnARefusedToken(t *testing.T) {
	t.Parallel()
	server, app := gitserve.NewHTTP(t), gittest.New(t)
	app.TrackLFS("*.bin")
	app.Commit("a.bin", "large")
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		isLFS := strings.Contains(r.URL.Path, "/lfs/")
		if isLFS {
			gitserve.Challenge(w)
		}
		return isLFS
	})
	newFixture(t).fails(private(server.Add("app", app), token, server.Host), "was refused")
}

func TestAServerCannotPutTheTokenInAnError(t *testing.T) {
	t.Parallel()
	server := gitserve.NewHTTP(t)
	server.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		_, password, given := r.BasicAuth()
		if given {
			http.Error(w, fmt.Sprintln("not", password, "in", r.Header.Get("Authorization")), http.StatusForbidden)
		}
		return given
	})
	newFixture(t).fails(private(server.Add("app", gittest.New(t), token), token, server.Host), "not *** in Basic ***")
}

func TestTheHostUsersCredentialsAreOff(t *testing.T) {
	server, home, f := gitserve.NewHTTPS(t), newHome(t), newFixture(t)
	url := server.Add("app", gittest.New(t), token, "hosts")
	home.WriteScript("helper", "cat >>"+home.Path("told")+"; echo username=host; echo password=hosts")
	home.WriteScript("askpass", "echo hosts")
	ca, err := os.ReadFile(server.CAFile)
	require.NoError(t, err)
	home.Write("ca.pem", string(ca), ".netrc", "machine 127.0.0.1 login host password hosts\n")
	t.Setenv("GIT_ASKPASS", home.Path("askpass"))
	configureHost(t, fmt.Sprintf("[credential %[1]q]\nhelper = %[2]s\n[http %[1]q]\nsslCAInfo = ~/ca.pem\nextraHeader = Authorization: %[3]s\n",
		server.URL, home.Path("helper"), basic("host:hosts")))

	f.open(private(url, token, server.Host))
	f.fails(private(url, "wrong", server.Host), "was refused")
	assert.Equal(t, []string{"x-access-token:" + token, "x-access-token:wrong"}, server.Seen())
	assert.NoFileExists(t, home.Path("told"))
	f.resolve(url, "")
}

func TestTheHostUsersKeysAreOff(t *testing.T) {
	server, home, f, hosts, key := gitserve.NewSSH(t), newHome(t), newFixture(t), gitserve.NewKey(t), gitserve.NewKey(t)
	app := gittest.New(t)
	url := server.Add("app", app, hosts)
	home.Write("known", server.KnownHost())
	require.NoError(t, os.WriteFile(home.Path("key"), hosts.Private, 0o600))
	t.Setenv("GIT_SSH_COMMAND", "ssh -F none -o IdentitiesOnly=yes -i "+home.Path("key")+" -o UserKnownHostsFile="+home.Path("known"))

	f.fails(private(url, string(key.Private), server.Host), "was refused")
	assert.Equal(t, []string{key.Public}, server.Seen())
	require.NoError(t, f.push(Source{Team: "team", Repo: url}, f.resolve(url, "").Commit(), "feature", ""))
	assert.Equal(t, app.Head(), app.Git("rev-parse", "feature"))
}

func TestHostKeys(t *testing.T) {
	server, home, key := gitserve.NewSSH(t), newHome(t), gitserve.NewKey(t)
	f := openFixture(t, filepath.Join(t.TempDir(), `100% "odd"`))
	source, first := private(server.Add("app", gittest.New(t), key), string(key.Private), server.Host), server.KnownHost()
	f.open(source)
	assert.NoDirExists(t, home.Path(".ssh"))

	home.Write(".ssh/known_hosts", strings.Fields(first)[0]+" "+gitserve.NewKey(t).Public+"\n")
	f.fails(source, "Host key verification failed")
	home.Remove(".ssh")
	f.open(source)

	server.ChangeHostKey()
	f.fails(source, "Host key verification failed")
	home.Write(".ssh/known_hosts", server.KnownHost())
	f.open(source)
}

func TestPlainHTTPWithNoCredential(t *testing.T) {
	server, app, lib, f := gitserve.NewHTTP(t), gittest.New(t), gittest.New(t), newFixture(t)
	server.Add("lib", lib)
	addSubmodule(app, lib, "../lib.git")
	url := server.Add("app", app)
	k := f.resolve(url, "")
	workspace := f.write(k)
	assert.Equal(t, "hello\n", workspace.Read("lib/README.md"))
	commit := workspace.Commit("new", "1")
	require.NoError(t, f.push(Source{Team: "team", Repo: url}, k.Commit(), "feature", saveWork(t, k, workspace)))
	assert.Equal(t, commit, f.resolve(url, "feature").Commit())
}
