package imagetest

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"
)

// The account of a private Registry.
const (
	Username = "tester"
	Password = "registry-password"
)

// Registry is a registry server on loopback, which ends with its test.
type Registry struct {
	// Address is its host and port.
	Address string

	t       testing.TB
	mutex   sync.Mutex
	handler http.Handler
}

// NewRegistry starts a registry that anyone may use.
func NewRegistry(t testing.TB) *Registry {
	r := &Registry{t: t, handler: registry.New(registry.Logger(log.New(io.Discard, "", 0)))}
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		r.mutex.Lock()
		handler := r.handler
		r.mutex.Unlock()
		handler.ServeHTTP(response, request)
	}))
	t.Cleanup(server.Close)
	r.Address = server.Listener.Addr().String()
	return r
}

// NewPrivateRegistry starts a registry that wants Username and Password.
func NewPrivateRegistry(t testing.TB) *Registry {
	r := NewRegistry(t)
	r.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		if user, password, _ := request.BasicAuth(); user != Username || password != Password {
			response.Header().Set("WWW-Authenticate", `Basic realm="imagetest"`)
			response.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(response, request)
	})
	return r
}

// Intercept puts a handler in front of all that the registry has so far.
func (r *Registry) Intercept(handle func(response http.ResponseWriter, request *http.Request, next http.Handler)) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	next := r.handler
	r.handler = http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) { handle(response, request, next) })
}

// Push stores an image or an index under a name such as "app:v1", and returns its whole reference.
func (r *Registry) Push(repositoryAndTag string, image remote.Taggable) string {
	r.t.Helper()
	reference, err := name.ParseReference(r.Address + "/" + repositoryAndTag)
	require.NoError(r.t, err)
	require.NoError(r.t, remote.Push(reference, image, remote.WithAuth(&authn.Basic{Username: Username, Password: Password})))
	return reference.String()
}

// LogIn writes what `docker login` would, into $DOCKER_CONFIG or a home's .docker.
func (r *Registry) LogIn(dir, password string) {
	r.t.Helper()
	config := fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Address, base64.StdEncoding.EncodeToString([]byte(Username+":"+password)))
	require.NoError(r.t, os.MkdirAll(dir, 0o700))
	require.NoError(r.t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o600))
}
