package ociimage

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

// dockerConfig keeps the test from the user's own credentials.
func dockerConfig(t *testing.T) string {
	dir := t.TempDir()
	for _, name := range []string{"DOCKER_CONFIG", "HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "REGISTRY_AUTH_FILE"} {
		t.Setenv(name, dir)
	}
	return dir
}

func TestPullDownloadsEachBlobOnce(t *testing.T) {
	dockerConfig(t)
	registry, pushed := imagetest.NewRegistry(t), sample(t)
	reference := registry.Push("team/app:v1", pushed)
	var downloads atomic.Int32
	registry.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.Contains(request.URL.Path, "/blobs/") {
			downloads.Add(1)
		}
		next.ServeHTTP(response, request)
	})
	var progress strings.Builder
	image, err := Open(t.Context(), reference, Options{Progress: &progress})
	require.NoError(t, err)
	defer image.Close()
	assertSample(t, image)
	assert.EqualValues(t, 3, downloads.Load(), "a configuration and two different layers")
	assert.Contains(t, progress.String(), "Pulling "+reference+"\n")
	assert.Contains(t, progress.String(), "Layer 2 of 3: downloaded")

	digest, err := pushed.Digest()
	require.NoError(t, err)
	assert.Equal(t, digest.String(), image.Digest)
	assertSample(t, open(t, "docker://"+registry.Address+"/team/app@"+image.Digest))
}

func TestPullUsesDockersCredentials(t *testing.T) {
	dir, registry := dockerConfig(t), imagetest.NewPrivateRegistry(t)
	reference := registry.Push("app:v1", sample(t))
	refused(t, reference, api.CodeForbidden, "docker login "+registry.Address)
	registry.LogIn(dir, "wrong")
	refused(t, reference, api.CodeForbidden, "refuses access")
	registry.LogIn(dir, imagetest.Password)
	assertSample(t, open(t, reference))

	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"credsStore": "imagetest"}`), 0o600))
	refused(t, reference, api.CodeInternal, "docker-credential-imagetest")
	helper := fmt.Sprintf("#!/bin/sh\necho '{\"Username\": %q, \"Secret\": %q}'\n", imagetest.Username, imagetest.Password)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker-credential-imagetest"), []byte(helper), 0o755))
	t.Setenv("PATH", dir)
	assertSample(t, open(t, reference))
}

func TestPullPicksThisPlatform(t *testing.T) {
	dockerConfig(t)
	registry, foreign := imagetest.NewRegistry(t), marked(t, "foreign", "s390x")
	assert.Equal(t, "own", open(t, registry.Push("app:both", imagetest.Index(t, foreign, marked(t, "own", "")))).Env["MARK"])
	want := "this node needs linux/" + runtime.GOARCH + ", and the image is only for linux/s390x"
	refused(t, registry.Push("app:index", imagetest.Index(t, foreign, marked(t, "", "riscv64"))), api.CodeUnsupported, want+", linux/riscv64")
	refused(t, registry.Push("app:single", foreign), api.CodeUnsupported, want)
}

func TestPullExplainsFailures(t *testing.T) {
	dockerConfig(t)
	registry := imagetest.NewRegistry(t)
	registry.Push("app:v1", sample(t))
	refused(t, registry.Address+"/app:v2", api.CodeNotFound, "no such repository, tag or digest")
	refused(t, registry.Address+"/other", api.CodeNotFound, "no such repository, tag or digest")
	refused(t, registry.Push("chart:v1", mutate.ConfigMediaType(sample(t), "application/vnd.cncf.helm.config.v1+json")), api.CodeInvalid, "not a container image")
	for _, source := range []string{"", "Not A Name", "app:" + strings.Repeat("x", 200)} {
		refused(t, source, api.CodeInvalid, "neither a registry's reference")
	}
	for _, source := range []string{"./image.tar", "oci:layout", "docker-archive:image.tar"} {
		refused(t, source, api.CodeInvalid, "must be absolute")
	}
	gone := httptest.NewServer(nil)
	gone.Close()
	refused(t, gone.Listener.Addr().String()+"/app", api.CodeUnavailable, "cannot be reached")
}

func TestPullVerifiesLayers(t *testing.T) {
	dockerConfig(t)
	registry, pushed := imagetest.NewRegistry(t), sample(t)
	reference := registry.Push("app:v1", pushed)
	manifest, err := pushed.Manifest()
	require.NoError(t, err)
	layer := manifest.Layers[1]
	var size atomic.Int64
	registry.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, layer.Digest.Hex) {
			_, _ = response.Write(make([]byte, size.Load()))
		} else {
			next.ServeHTTP(response, request)
		}
	})
	size.Store(layer.Size)
	refused(t, reference, api.CodeUnavailable, layer.Digest.Hex)
	size.Store(1 << 20)
	refused(t, reference, api.CodeInvalid, "does not have the size")
}

func TestPullEndsWithItsContext(t *testing.T) {
	dockerConfig(t)
	registry := imagetest.NewRegistry(t)
	reference := registry.Push("app:v1", sample(t))
	ctx, cancel := context.WithCancel(t.Context())
	registry.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.Contains(request.URL.Path, "/blobs/") {
			cancel()
			<-request.Context().Done()
		}
		next.ServeHTTP(response, request)
	})
	_, err := Open(ctx, reference, Options{})
	assert.ErrorIs(t, err, context.Canceled)
}

// noNetwork answers every request itself.
type noNetwork struct{}

func (noNetwork) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{Body: http.NoBody}, nil
}

func TestPlainHTTPIsOnlyForLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{
		"http://127.0.0.2:5000": true, "http://localhost": true, "http://[::1]:5000": true, "http://[::1]": true, "https://registry.invalid": true,
		"http://192.0.2.1:5000": false, "http://localhost.invalid": false,
	} {
		response, err := tlsOnly{noNetwork{}}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		if assert.Equal(t, allowed, err == nil, url); err == nil {
			assert.NoError(t, response.Body.Close())
		}
	}
}
