package gateway

import (
	"cmp"
	"net/http"
	"slices"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

func (g *gateway) fork(w http.ResponseWriter, r *http.Request) error {
	answer, err := askAbout(g, r, events.ForkRequest)
	if err != nil {
		return err
	}
	ids, err := g.childrenOf(r, answer)
	if err != nil {
		return err
	}
	children := make([]*api.Sandbox, len(ids))
	for index, id := range ids {
		if children[index], err = g.view.await(r.Context(), id, waits[cmp.Or(r.URL.Query().Get("wait"), "running")]); err != nil {
			return err
		}
	}
	return httpapi.WriteJSON(w, http.StatusCreated, g.view.withQueuePlaces(children...))
}

// childrenOf reads the answer to a fork. That is its snapshot, or for more tasks of a batch the first child.
func (g *gateway) childrenOf(r *http.Request, answer events.Event) (ids []string, err error) {
	first, isChild := events.SandboxOf(answer)
	if !isChild {
		snapshot, err := g.awaitSnapshot(r, answer)
		return snapshot.Forks, cmp.Or(err, snapshotError(snapshot))
	}
	var children []*api.Sandbox
	g.view.Read(func(k known) {
		for _, sandbox := range k.Sandboxes {
			// One decision has made them all, and has one time.
			if sandbox.From == first.From && sandbox.Attempt == 1 && *sandbox.ForkIndex >= *first.ForkIndex && sandbox.CreatedAt.Equal(first.CreatedAt) {
				children = append(children, sandbox)
			}
		}
	})
	slices.SortFunc(children, func(a, b *api.Sandbox) int { return *a.ForkIndex - *b.ForkIndex })
	for _, child := range children {
		ids = append(ids, child.ID)
	}
	return ids, nil
}

// retry answers with the new attempt as it was queued. Its place in the queue would take longer to find than all the rest.
func (g *gateway) retry(w http.ResponseWriter, r *http.Request) error {
	answer, err := askAbout(g, r, events.RetryRequest)
	if err != nil {
		return err
	}
	attempt, err := g.view.await(r.Context(), answer.Subject, exists)
	if err != nil {
		return err
	}
	return httpapi.WriteJSON(w, http.StatusCreated, attempt)
}

// noteRetry marks the attempt that a new one follows, of which the log has no new fact.
func (k known) noteRetry(attempt *api.Sandbox) {
	if earlier := k.Sandboxes[attempt.RetryOf]; earlier != nil && earlier.RetriedAs == "" {
		retried := *earlier
		retried.RetriedAs, k.Sandboxes[earlier.ID] = attempt.ID, &retried
	}
}
