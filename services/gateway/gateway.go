// Package gateway is Godel's HTTP API. It turns calls into request events, answers from its own
// fold of the log, and passes exec and file traffic to the node that holds the sandbox.
//
// Ordering: an answer to a request reflects the fact that the request ended in, and a sandbox that
// is in the log is never reported as missing. Back-pressure: streams move at their reader's pace,
// and what slow readers hold is bounded by team.
package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"godel.dev/godel/internal/base/version"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/service/spool"
	"godel.dev/godel/internal/service/telemetry"
	"godel.dev/godel/internal/store/blob"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/store/vault"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// Config is what a gateway needs.
type Config struct {
	Bus      *eventlog.Bus
	Listener net.Listener
	// Token is the administrator's. NodeToken is what the nodes' data listeners ask for.
	Token, NodeToken string
	BlobDir          string
	// Spool is a file of this gateway's own, for the facts that are on their way to the log.
	Spool string
	// SnapshotStore is the folder or the URL that the nodes use, by default in BlobDir.
	SnapshotStore string
	// Keyring is the file that opens the secrets in BlobDir.
	Keyring string
	// Sealer opens the values of sandboxes' headers.
	Sealer *vault.Sealer
	// PreviewListener, if set, serves sandboxes' ports, each under a name below PreviewURL's host.
	PreviewListener net.Listener
	PreviewURL      *url.URL
	// NodeTLS verifies the nodes whose address is https.
	NodeTLS *tls.Config
	// TeamAccess gives the credentials of a team's service member. Its token is godel_<team>_<hex>.
	TeamAccess func(api.Team) api.BusAccess
	// RunToken gives the token with which the rlm service works for a run: godel_<run>_<hex>.
	RunToken func(run string) string
	// WebhookSecret is what a scope's webhooks are signed with.
	WebhookSecret func(api.Scope) string
	// Ready is called once the gateway has caught up with the log.
	Ready func()
}

type gateway struct {
	Config
	view      *view
	blobs     *blob.Store
	snapshots *snapstore.Store
	vault     *vault.Vault
	nodes     *http.Transport
	// limiters has a *rate.Limiter for each team or organisation that has called.
	limiters sync.Map
	// replays has a channel for each, which is full while a replay of theirs runs.
	replays sync.Map
	facts   *spool.Spool
	readers logReaders
	surveys surveys
}

// Run serves until ctx ends.
func Run(ctx context.Context, config Config) error {
	if err := config.Bus.SetUp(ctx); err != nil {
		return err
	}
	blobs, err := blob.Open(config.BlobDir)
	if err != nil {
		return err
	}
	snapshots, err := snapstore.Open(ctx, cmp.Or(config.SnapshotStore, blob.SnapshotDir(config.BlobDir)))
	if err != nil {
		return err
	}
	defer snapshots.Close()
	secrets, err := vault.Open(blob.VaultDir(config.BlobDir), config.Keyring)
	if err != nil {
		return err
	}
	view, err := loadView(ctx, config.Bus)
	if err != nil {
		return err
	}
	g := &gateway{Config: config, view: view, blobs: blobs, snapshots: snapshots, vault: secrets, nodes: nodeTransport(config.NodeTLS)}
	g.readers.log = config.Bus
	defer g.nodes.CloseIdleConnections()
	if g.facts, err = spool.Open(config.Spool, config.Bus, eventlog.NodeFactSubject(api.DefaultCell, "_gateway")); err != nil {
		return err
	}
	defer g.facts.Close()
	defer telemetry.Offer(view.reportFleet)()
	defer telemetry.Offer(g.reportStatus)()
	defer telemetry.OfferLag("gateway", view.Lag)()
	calls := newDrain(config.Listener)
	ctx, cancel := calls.after(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return view.Follow(ctx) })
	group.Go(func() error { return g.facts.Run(ctx) })
	group.Go(func() error { return g.pruneBlobs(ctx) })
	native, ports := g.routes(), g.newPortProxy()
	defer ports.CloseIdleConnections()
	translator := g.newE2B(native, ports)
	group.Go(func() error { return httpapi.Serve(ctx, calls, calls.count(translator.Before(g.withConsole(native)))) })
	if config.PreviewListener != nil {
		previews := translator.BeforePreviews(g.previews(ports))
		group.Go(func() error { return httpapi.Serve(ctx, config.PreviewListener, previews) })
	}
	config.Ready()
	return group.Wait()
}

func nodeTransport(trust *tls.Config) *http.Transport {
	dialer := &net.Dialer{Timeout: 5 * time.Second}
	return &http.Transport{
		TLSClientConfig: trust, TLSHandshakeTimeout: 10 * time.Second,
		DisableCompression: true, ExpectContinueTimeout: time.Hour, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			httpapi.BoundBuffers(conn)
			return conn, err
		},
	}
}

func (g *gateway) routes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handler := range map[string]httpapi.Handler{
		"GET /v1/health":                                    g.health,
		"GET /v1/status":                                    g.status,
		"GET /v1/bus":                                       g.busAccess,
		"GET /v1/caller":                                    g.whoAmI,
		"POST /v1/config":                                   g.apply,
		"GET /v1/teams":                                     g.listTeams,
		"GET /v1/teams/{name}":                              g.listTeams,
		"PATCH /v1/teams/{name}":                            patch(g, events.TeamRequest),
		"GET /v1/organisations":                             g.listOrganisations,
		"GET /v1/organisations/{name}":                      g.listOrganisations,
		"PATCH /v1/organisations/{name}":                    patch(g, events.OrganisationRequest),
		"POST /v1/tokens":                                   g.createToken,
		"GET /v1/tokens":                                    g.listTokens,
		"DELETE /v1/tokens/{id}":                            g.revokeToken,
		"GET /v1/audit/replay":                              g.replay,
		"POST /v1/audit/seal":                               g.sealLog,
		"GET /v1/prices":                                    g.listPrices,
		"GET /v1/usage":                                     g.usage,
		"POST /v1/usage":                                    g.addSpend,
		"POST /v1/usage/void":                               g.voidUsage,
		"POST /v1/sandboxes/{sandbox}/pause":                g.hold(events.PauseRequest),
		"POST /v1/sandboxes/{sandbox}/resume":               g.hold(events.ResumeRequest),
		"POST /v1/sandboxes/{sandbox}/snapshots":            g.createSnapshot,
		"POST /v1/sandboxes/{sandbox}/fork":                 g.fork,
		"POST /v1/sandboxes/{sandbox}/retry":                g.retry,
		"POST /v1/sandboxes/{sandbox}/restore":              g.restore,
		"POST /v1/sandboxes/{sandbox}/migrate":              g.migrate,
		"PUT /v1/nodes/{name}/drain":                        g.drain,
		"DELETE /v1/nodes/{name}/drain":                     g.drain,
		"POST /v1/rollouts":                                 g.startRollout,
		"GET /v1/rollouts":                                  g.listRollouts,
		"POST /v1/rollouts/{id}/steer":                      g.steerRollout,
		"GET /v1/snapshots":                                 g.listSnapshots,
		"GET /v1/snapshots/{name}":                          g.getSnapshot,
		"GET /v1/snapshots/{name}/diff/{other}":             g.compareSnapshots,
		"DELETE /v1/snapshots/{name}":                       g.removeSnapshot,
		"POST /v1/templates":                                changeCatalog(g, events.TemplateRequest, askedTemplate),
		"GET /v1/templates":                                 listCatalog(g, allTemplates),
		"GET /v1/templates/{name}":                          g.getTemplate,
		"DELETE /v1/templates/{name}":                       g.removeNamed(events.RemoveTemplateRequest),
		"POST /v1/volumes":                                  changeCatalog(g, events.VolumeRequest, askedVolume),
		"GET /v1/disk":                                      g.diskUsage,
		"DELETE /v1/disk/caches":                            g.dropCaches,
		"GET /v1/volumes":                                   listCatalog(g, allVolumes),
		"DELETE /v1/volumes/{name}":                         g.removeNamed(events.RemoveVolumeRequest),
		"POST /v1/sandboxes/{sandbox}/ttl":                  g.changeTTL,
		"POST /v1/sandboxes/{sandbox}/allow":                g.changeRules,
		"POST /v1/sandboxes/{sandbox}/ports/{port}":         g.port,
		"POST /v1/sandboxes/{sandbox}/ports/{port}/preview": g.createPreview,
		"POST /v1/rlm":                                      g.startRun,
		"GET /v1/rlm":                                       g.listRuns,
		"GET /v1/rlm/{run}":                                 g.getRun,
		"DELETE /v1/rlm/{run}":                              g.steerRun(events.CancelRLMRequest),
		"POST /v1/rlm/{run}/confirm":                        g.steerRun(events.ConfirmRLMRequest),
		"GET /v1/rlm/{run}/answer":                          g.runAnswer,
		"GET /v1/rlm/{run}/agents":                          g.listAgents,
		"GET /v1/rlm/{run}/agents/{agent}":                  g.listSteps,
		"GET /v1/models":                                    g.listModels,
		"DELETE /v1/models/{name}":                          g.removeModel,
		"GET /v1/secrets":                                   g.listSecrets,
		"PUT /v1/secrets/{name}":                            g.setSecret,
		"DELETE /v1/secrets/{name}":                         g.removeSecret,
		"POST /v1/keyring":                                  g.rotateKey,
		"POST /v1/events":                                   g.publish,
		"GET /v1/metrics":                                   g.metrics,
		"GET /v1/events":                                    g.streamEvents,
		"POST /v1/sandboxes":                                g.spawn,
		"GET /v1/sandboxes":                                 g.list,
		"GET /v1/counts":                                    g.count,
		"GET /v1/sandboxes/{sandbox}":                       g.get,
		"DELETE /v1/sandboxes/{sandbox}":                    g.stop,
		"GET /v1/sandboxes/{sandbox}/logs":                  g.logs,
		"GET /v1/sandboxes/{sandbox}/diff":                  g.work(blob.Patch),
		"GET /v1/sandboxes/{sandbox}/work":                  g.work(blob.Bundle),
		"POST /v1/sandboxes/{sandbox}/pulled":               g.markPulled,
		"/v1/sandboxes/{sandbox}/{operation}":               g.passOn,
		"/v1/sandboxes/{sandbox}/processes/{rest...}":       g.passOn,
		"/v1/sandboxes/{sandbox}/processes":                 g.passOn,
	} {
		mux.Handle(pattern, observed(pattern, checkingQuery(pattern, paced(pattern, g.logged(pattern, g.resolving(handler))))))
	}
	return httpapi.Authenticate(mux, g.admit)
}

func (g *gateway) health(w http.ResponseWriter, r *http.Request) error {
	nodes := g.view.allNodes()
	if !callerOf(r).IsOperator() {
		for index := range nodes {
			nodes[index].Address = ""
		}
	}
	breakers := read(g.view, func(k known) []api.Breaker { return k.breakersFor(callerOf(r)) })
	return httpapi.WriteJSON(w, http.StatusOK, api.Health{Version: version.String(), Nodes: nodes, Breakers: breakers})
}
