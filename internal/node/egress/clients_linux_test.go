package egress_test

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/pkg/api"
)

// realClient is a program that fetches from $HOST, with the secret if the host wants it.
type realClient struct{ check, debianPackage, script, want string }

var realClients = map[string]realClient{
	"curl":          {"type curl", "curl", `curl -sSf -H "Authorization: $KEY" https://$HOST/hello`, "hello from"},
	"curl directly": {"type curl", "curl", direct + `curl -sSf -u "me:$KEY" https://$HOST/hello`, "hello from"},
	"git": {"type git", "git", `git clone -q https://me:$KEY@$HOST/git/repo.git .
		head -c 2000000 /dev/urandom > big; git add big; git commit -qm big; git push -q origin HEAD:refs/heads/$HOST; git ls-remote`, "refs/heads/"},
	"urllib": {"type python3", "python3", python(`
import os, urllib.request as r
print(r.urlopen(r.Request("https://%s/hello" % os.environ["HOST"], headers={"X-Api-Key": os.environ["KEY"]})).read())`), "hello from"},
	"pip": {"python3 -c 'import pip'", "python3-pip", `python3 -m pip install -q --disable-pip-version-check --retries 0 --target . -i https://me:$KEY@$HOST/simple tiny
		cat tiny.py`, "from the wheel"},
	"npm": {"type npm", "npm", `npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 --registry https://$HOST/npm/ --//$HOST/npm/:_authToken=$KEY --prefix . tiny
		cat node_modules/tiny/index.js`, "from the tarball"},
	"fetch": {"type node", "nodejs", `node -e 'fetch("https://" + process.env.HOST + "/hello", {headers: {Authorization: process.env.KEY}}).then(r => r.text()).then(console.log)'`, "hello from"},
	"go": {"type go", "golang", `export GOMODCACHE=$PWD/cache GOFLAGS=-modcacherw GOPROXY=https://me:$KEY@$HOST/go GONOSUMDB=example.test GOTOOLCHAIN=local
		go mod download example.test/tiny@v1.0.0; cat cache/example.test/tiny@v1.0.0/tiny.go`, "from the module"},
}

func TestRealClients(t *testing.T) {
	n := newNode(t, false)
	n.serveRepositories(t)
	policy := withKey("private.example.test")
	policy.Allow = []string{"private.example.test:443", "public.example.test:443"}
	b := n.spawn(policy, n.hooks())
	for name, client := range realClients {
		t.Run(name, func(t *testing.T) {
			b.require(t, client.check, client.debianPackage)
			at := func(host string) string { return "cd $(mktemp -d); export HOST=" + host + "\n" + client.script }
			assert.Contains(t, b.sh(at("public.example.test")), client.want)
			assert.Contains(t, b.sh(at("private.example.test")), client.want)
			assert.Contains(t, b.fails(at("other.example.test")), "the sandbox needs --allow other.example.test")
		})
	}
	assert.NotContains(t, b.sh("env; grep -r '' /dev/shm; grep -rah sk-planted ~ /tmp || true"), planted)
	b.egress.Close()
	assert.GreaterOrEqual(t, n.decided()[api.NetworkDecision{Allowed: true, Host: "private.example.test", Port: 443, Secret: "KEY"}], 1)
}

// serveRepositories adds a git server and three registries. On the private host all want the secret.
func (w *world) serveRepositories(t *testing.T) {
	hosttest.RequireProgram(t, "git", "git")
	git, _ := exec.LookPath("git")
	root := t.TempDir()
	require.NoError(t, exec.Command(git, "init", "--bare", root+"/repo.git").Run())
	mux := http.NewServeMux()
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Root: "/git", Env: []string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=me"}}
	mux.HandleFunc("/git/", func(rw http.ResponseWriter, r *http.Request) {
		// CGI has no chunks, in which git sends a large push.
		body, _ := io.ReadAll(r.Body)
		r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(strings.NewReader(string(body))), int64(len(body)), nil
		backend.ServeHTTP(rw, r)
	})
	text := func(pattern, content string) {
		mux.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) {
			fmt.Fprint(rw, strings.ReplaceAll(content, "HOST", r.Host))
		})
	}
	zipped := func(pattern string, files map[string]string) {
		mux.HandleFunc(pattern, func(rw http.ResponseWriter, _ *http.Request) {
			archive := zip.NewWriter(rw)
			defer archive.Close()
			for name, content := range files {
				file, _ := archive.Create(name)
				fmt.Fprint(file, content)
			}
		})
	}
	text("/hello", "hello from HOST")
	text("/simple/tiny/", `<!DOCTYPE html><a href="/tiny-1-py3-none-any.whl">tiny</a>`)
	zipped("/tiny-1-py3-none-any.whl", map[string]string{
		"tiny.py": "# from the wheel", "tiny-1.dist-info/RECORD": "", "tiny-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n",
		"tiny-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	})
	text("/go/example.test/tiny/@v/v1.0.0.info", `{"Version":"v1.0.0"}`)
	text("/go/example.test/tiny/@v/v1.0.0.mod", "module example.test/tiny\n")
	zipped("/go/example.test/tiny/@v/v1.0.0.zip", map[string]string{"example.test/tiny@v1.0.0/tiny.go": "package tiny // from the module"})
	text("/npm/tiny", `{"name":"tiny","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"tiny","version":"1.0.0","dist":{"tarball":"https://HOST/npm/tiny.tgz"}}}}`)
	mux.HandleFunc("/npm/tiny.tgz", func(rw http.ResponseWriter, _ *http.Request) {
		packer := gzip.NewWriter(rw)
		defer packer.Close()
		archive := tar.NewWriter(packer)
		defer archive.Close()
		for name, content := range map[string]string{"package.json": `{"name":"tiny","version":"1.0.0"}`, "index.js": "// from the tarball"} {
			_ = archive.WriteHeader(&tar.Header{Name: "package/" + name, Mode: 0o644, Size: int64(len(content))})
			fmt.Fprint(archive, content)
		}
	})
	w.mux.Handle("public.example.test/", mux)
	w.mux.HandleFunc("private.example.test/", func(rw http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); !strings.Contains(password+r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"), planted) {
			rw.Header().Set("WWW-Authenticate", `Basic realm="private"`)
			rw.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(rw, r)
	})
}
