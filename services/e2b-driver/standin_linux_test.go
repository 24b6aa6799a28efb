package e2b

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/driver/drivertest"
	"godel.dev/godel/services/e2b-driver/internal/cloud"
)

const (
	// configVariable hands the driver's settings to the suite's stack.
	configVariable = "GODEL_TEST_E2B_CONFIG"
	// keyVariable makes the conformance suite use E2B's cloud, and spend that account's money.
	keyVariable = "GODEL_TEST_E2B_KEY"
)

func TestMain(m *testing.M) {
	drivertest.Main(m, func(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
		var config Config
		if err := json.Unmarshal([]byte(os.Getenv(configVariable)), &config); err != nil {
			return nil, err
		}
		return config.Open(ctx, settings)
	})
}

func defaults() (config Config) {
	config.Flags(pflag.NewFlagSet("", pflag.ContinueOnError))
	return config
}

func (c Config) prepare(command *exec.Cmd) {
	encoded, _ := json.Marshal(c)
	command.Env = append(command.Env, configVariable+"="+string(encoded))
}

func guestProgram(t *testing.T) string {
	programs, _, err := hosttest.BuildPrograms("godel-guest")
	require.NoError(t, err)
	return filepath.Join(programs, "godel-guest")
}

// standIn is another Godel, whose E2B API is behind a proxy that misbehaves on demand.
type standIn struct {
	Config
	godel *client.Client
	// direct goes around the proxy.
	direct *cloud.Client

	mutex sync.Mutex
	// mischief, if set, serves each request in place of next.
	mischief func(w http.ResponseWriter, r *http.Request, next http.Handler)
	sockets  map[*http.Request]func()
}

func newStandIn(t *testing.T, backend driver.Factory) *standIn {
	dir, flags := gittest.Folder(t), pflag.NewFlagSet("", pflag.ContinueOnError)
	config := stack.Config{Guest: guestProgram(t)}
	config.Flags(flags)
	require.NoError(t, flags.Parse([]string{"--warm-pool", "0", "--blob-dir", dir.Path("state/blobs")}))
	require.NoError(t, config.Complete(flags))
	config.Home = home.Home(dir.Path("state"))
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- stack.RunAll(ctx, config, stack.Driver(backend)) }()
	t.Cleanup(func() {
		stop()
		assert.NoError(t, <-ended)
	})
	var announced home.Stack
	require.Eventually(t, func() (running bool) {
		announced, running = config.Home.Stack()
		return running || len(ended) > 0
	}, 5*time.Minute, 10*time.Millisecond)

	s := &standIn{Config: defaults(), godel: client.New(announced.URL, announced.Token), sockets: map[*http.Request]func(){}}
	t.Cleanup(func() {
		for _, left := range s.sandboxes(t) {
			_, err := s.godel.Stop(ctx, left.ID, client.StopOptions{Grace: new(api.Duration)})
			assert.NoError(t, err)
		}
	})
	health, err := s.godel.Health(ctx)
	require.NoError(t, err)
	offered := health.Nodes[0].Capabilities
	hosttest.Require(t, offered.Images, "isolation process", offered.Missing[api.IsolationProcess])

	proxy := httptest.NewServer(s.proxy(t, announced.URL))
	t.Cleanup(proxy.Close)
	s.APIKey, s.APIURL, s.SandboxURL = announced.Token, announced.URL+"/e2b", announced.URL
	s.MaxSandboxes, s.CreatesPerSecond, s.Memory = 1000, 1000, false
	s.direct = cloud.New(s.account())
	s.APIURL, s.SandboxURL = proxy.URL+"/e2b", proxy.URL
	return s
}

func (s *standIn) proxy(t *testing.T, to string) http.Handler {
	target, err := url.Parse(to)
	require.NoError(t, err)
	next := httputil.NewSingleHostReverseProxy(target)
	next.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.False(t, strings.HasPrefix(r.URL.Path, "/v1/"), "the driver has called Godel's own %s", r.URL.Path)
		ctx, cut := context.WithCancel(r.Context())
		defer cut()
		s.mutex.Lock()
		mischief := s.mischief
		if isSocket(r) {
			s.sockets[r] = cut
		}
		s.mutex.Unlock()
		if mischief == nil {
			next.ServeHTTP(w, r.WithContext(ctx))
		} else {
			mischief(w, r.WithContext(ctx), next)
		}
	})
}

func isSocket(r *http.Request) bool { return r.Header.Get("Upgrade") != "" }

func isCreate(r *http.Request) bool {
	return r.Method == http.MethodPost && r.URL.Path == "/e2b/v2/sandboxes"
}

func (s *standIn) misbehave(mischief func(http.ResponseWriter, *http.Request, http.Handler)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.mischief = mischief
}

// cutSockets breaks every connection to a guest.
func (s *standIn) cutSockets() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, cut := range s.sockets {
		cut()
	}
	clear(s.sockets)
}

func refuse(w http.ResponseWriter, status int) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(e2bwire.Error{Code: status, Message: "injected"})
}

// loseReply lets a request take effect, and breaks the connection before its answer.
func loseReply(r *http.Request, next http.Handler) {
	next.ServeHTTP(httptest.NewRecorder(), r)
	panic(http.ErrAbortHandler)
}

// unreliable spoils about one request in three, but no call twice in a row.
func unreliable() func(http.ResponseWriter, *http.Request, http.Handler) {
	var mutex sync.Mutex
	count, spoiled := 0, map[string]bool{}
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		call := strings.Join([]string{r.Method, r.URL.Path, r.Header.Get("Idempotency-Key"), r.Header.Get(e2bwire.SandboxHeader)}, " ")
		mutex.Lock()
		count++
		fault := count % 13
		if spoiled[call] {
			fault = -1
		}
		spoiled[call] = fault >= 0 && fault < 4
		mutex.Unlock()
		switch {
		case fault == 0:
			refuse(w, http.StatusTooManyRequests)
		case fault == 1:
			refuse(w, http.StatusServiceUnavailable)
		case fault == 2 && !isSocket(r):
			loseReply(r, next)
		case fault == 3:
			time.Sleep(50 * time.Millisecond)
			fallthrough
		default:
			next.ServeHTTP(w, r)
		}
	}
}

func (s *standIn) sandboxes(t *testing.T) []api.Sandbox {
	listed, err := s.godel.List(context.Background(), api.Selector{})
	require.NoError(t, err)
	return listed
}

func nativeID(sandbox e2bwire.Sandbox) string {
	id, _, _ := strings.Cut(sandbox.SandboxID, "x")
	return strings.Replace(id, "sb", "sb-", 1)
}
