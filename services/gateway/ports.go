package gateway

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// portProxy passes HTTP requests to sandboxes' ports. Whoever calls it has judged them.
type portProxy struct{ *http.Transport }

func (g *gateway) newPortProxy() portProxy {
	return portProxy{&http.Transport{
		// An open connection keeps a sandbox from being idle.
		DisableCompression: true, MaxIdleConnsPerHost: 16, IdleConnTimeout: 5 * time.Second,
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			id, port, _ := net.SplitHostPort(address)
			number, _ := strconv.ParseUint(port, 10, 16)
			sandbox, err := g.view.await(ctx, id, exists)
			if err != nil {
				return nil, err
			}
			return g.dialPort(ctx, sandbox, uint16(number))
		},
	}}
}

func (p portProxy) serve(w http.ResponseWriter, r *http.Request, sandbox *api.Sandbox, port uint16) (err error) {
	// Visitors have a budget of their own, so that they cannot hold up the team's calls.
	if err := httpapi.Admit(r.Context(), "ports of "+sandbox.Team, httpapi.TeamBudget); err != nil {
		return err
	}
	proxy := httputil.ReverseProxy{
		Transport: p.Transport, FlushInterval: -1, ModifyResponse: keepCookiesHome,
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, fault error) {
			err = api.Errorf(api.CodeUnavailable, "port %d of %s does not answer: %v", port, sandbox.ID, fault)
		},
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "http", fmt.Sprint(sandbox.ID, ":", port)
			request.Out.URL.RawQuery = request.In.URL.RawQuery
			request.SetXForwarded()
		},
	}
	proxy.ServeHTTP(w, r)
	return err
}
