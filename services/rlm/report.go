package rlm

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"reflect"
	"strings"
	"time"

	"godel.dev/godel/internal/base/backoff"
	"godel.dev/godel/internal/base/retry"
	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/rlmstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

const (
	// watchInterval is how far the ledger and the tree lag behind a run, and a run behind its cancellation.
	watchInterval = 200 * time.Millisecond
	// confirmTimeout is how long a run waits for its confirmation.
	confirmTimeout = time.Hour
)

// watch reports on the run, and passes on what the log says about it, until ctx ends.
func (r *run) watch(ctx context.Context) {
	var reported control.RLMReport
	var written int
	var waitingSince time.Time
	resume := func() {}
	for ; ctx.Err() == nil; _ = backoff.Sleep(ctx, watchInterval) {
		state := api.RLMRunning
		if confirmed := r.checkMayContinue(); confirmed {
			r.account.Confirm()
		} else if r.account.NeedsConfirmation() {
			state = api.RLMWaiting
		}
		switch {
		case state != api.RLMWaiting:
			waitingSince = time.Time{}
			resume()
		case waitingSince.IsZero():
			waitingSince, resume = time.Now(), r.clock.Hold()
		case time.Since(waitingSince) > confirmTimeout:
			r.fail(api.FieldErrorf(api.CodeOverBudget, "confirm_above", "the run waited for %s, and nobody confirmed that it may cost more than $%s", confirmTimeout, r.request.ConfirmAbove))
		}
		written = r.writeTree(written)
		if standing := r.standing(state); !reflect.DeepEqual(standing, reported) && r.report(ctx, standing) == nil {
			reported = standing
		}
	}
}

// checkMayContinue ends the run if it may not go on.
func (r *run) checkMayContinue() (confirmed bool) {
	r.fold.Read(func(k known) {
		view, now := k.RLM.Runs[r.id].View, time.Now()
		if confirmed = view.Request.Confirmed; view.State == api.RLMStopping {
			r.fail(errCanceled)
		}
		if !k.Directory.Valid(r.Order.Token, now) {
			r.fail(api.Errorf(api.CodeUnauthenticated, "the token that began the run has expired or was revoked"))
		}
		for _, scope := range view.Scopes() {
			if k.Directory.Exhausted(scope, now) {
				r.fail(api.Errorf(api.CodeOverBudget, "%s has spent its budget of $%s for this month; an administrator can raise it", scope, k.Directory.Caps(scope).Budget))
			}
		}
	})
	return confirmed
}

// writeTree stores the tree unless it still has that many records, and returns how many the stored one has.
func (r *run) writeTree(written int) (records int) {
	var agents []api.RLMAgent
	r.journal.Read(func(tree *rlmstore.Tree) {
		if records = tree.Records; records != written {
			agents = tree.Agents()
		}
	})
	if agents == nil {
		return written
	}
	if err := r.store.WriteAgents(r.id, agents); err != nil {
		slog.Warn("a run's tree was not stored", "run", r.id, "error", err)
		return written
	}
	return records
}

func (r *run) standing(state api.RLMState) control.RLMReport {
	report := control.RLMReport{State: state}
	r.journal.Read(func(tree *rlmstore.Tree) {
		report.RLMCount = control.RLMCount{ID: r.id, Agents: tree.Size(), Models: tree.Models()}
	})
	return report
}

func (r *run) cell() (cell string) {
	r.fold.Read(func(k known) { cell = k.Directory.CellOf(r.View.Team) })
	return cell
}

func (r *run) meta() events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(control.RLMNode), Subject: r.id, Time: time.Now(), Cause: r.Cause}
}

func (r *run) report(ctx context.Context, report control.RLMReport) error {
	_, err := r.Bus.Append(ctx, eventlog.ObservationSubject(r.cell(), control.RLMNode), control.ObservedRLM.New(r.meta(), report))
	return err
}

// finish keeps the claim until the end is a fact.
func (r *run) finish(ctx context.Context, end rlmstore.End) error {
	report := r.standing(end.State)
	report.Error, report.Answer, report.AnswerBytes = end.Error, end.Answer, len(end.Answer)
	if len(end.Answer) > int(api.MaxAnswerInFact) {
		report.Answer = strings.ToValidUTF8(end.Answer[:api.MaxAnswerInFact], "")
		if err := retry.Until(ctx, "storing a run's answer", func() error { return r.store.WriteAnswer(r.id, end.Answer) }); err != nil {
			return err
		}
	}
	r.writeTree(0)
	if err := retry.Until(ctx, "reporting a run's end", func() error { return r.report(ctx, report) }); err != nil {
		return err
	}
	_ = os.RemoveAll(r.store.Path(r.id, "texts"))
	return r.fold.Await(ctx, func(k known) bool { return k.RLM.Runs[r.id].View.State.Ended() })
}
