package node

import (
	"net"
	"net/http"
	"sync"
	"time"

	"godel.dev/godel/internal/base/relay"
	"godel.dev/godel/internal/node/egress"
	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/pkg/api"
)

const (
	// maxFetches bounds the git processes that one sandbox has on the host. A fetch into a partial
	// clone may need a second one to finish.
	maxFetches = 4
	// sourceLife spares the log a fact about the repository's secret for each request.
	sourceLife = time.Minute
)

// sourceServer lets one sandbox fetch from its source. Which source that is comes from the sandbox's
// order, and never from a request.
type sourceServer struct {
	spec    *spec
	repos   *gitcache.Cache
	record  *recordFile
	secrets *secrets
	fetches chan struct{}

	mutex  sync.Mutex
	source gitcache.Source
	readAt time.Time
}

func newSourceServer(s *sandbox) *sourceServer {
	return &sourceServer{spec: s.spec, repos: s.node.storage.repos, record: s.record, secrets: s.secrets, fetches: make(chan struct{}, maxFetches)}
}

func (s *sourceServer) service() egress.Service {
	return egress.Service{Host: gitcache.SourceHost, Port: 80, Dial: func() net.Conn {
		return relay.ServePipe((&http.Server{Handler: s, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute}).Serve)
	}}
}

func (s *sourceServer) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	source, err := s.currentSource()
	if err != nil {
		gitcache.RefuseFetch(w, request, err)
		return
	}
	select {
	case s.fetches <- struct{}{}:
		defer func() { <-s.fetches }()
	case <-request.Context().Done():
		return
	}
	stored := s.record.get()
	s.repos.Serve(w, request, gitcache.Served{Source: source, Commit: stored.Commit, Key: stored.Checkout, Inherited: s.spec.Request.From != ""})
}

func (s *sourceServer) currentSource() (gitcache.Source, error) {
	if s.spec.Request.Repo == "" {
		return gitcache.Source{}, api.Errorf(api.CodeNotFound, "this sandbox was not made from a repository, so it has no source to fetch from")
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if time.Since(s.readAt) > sourceLife {
		source, err := s.secrets.repoSource()
		if err != nil {
			return source, err
		}
		s.source, s.readAt = source, time.Now()
	}
	return s.source, nil
}
