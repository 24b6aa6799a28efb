package ledger

import (
	"math"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

const forever = math.MaxInt64

// rejoinWindow is how long after a node's return a sandbox that is found lost is taken to have been
// lost in the outage. One that is lost later had come back alive.
const rejoinWindow = 60 * second

// run is a sandbox's time on a CPU. None of it is booked before it ends, since the end may turn out
// to have been in the past.
type run struct {
	Account  int    `json:"account"`
	Node     string `json:"node"`
	MilliCPU uint64 `json:"milli_cpu"`
	KiB      uint64 `json:"kib"`
	From     int64  `json:"from"`
	Stopping bool   `json:"stopping,omitempty"`
	// Gaps are not charged. They are in order, and do not touch.
	Gaps []gap `json:"gaps,omitempty"`
}

// appendSpans adds what is charged of the run up to that time.
func (r run) appendSpans(spans []span, to int64) []span {
	from := r.From
	charge := func(until int64) {
		spans = append(spans, span{r.Account, api.ItemCPU, r.MilliCPU, from, until}, span{r.Account, api.ItemMemory, r.KiB, from, until})
	}
	for _, gap := range r.Gaps {
		charge(min(gap.From, to))
		from = max(from, gap.To)
	}
	charge(to)
	return spans
}

// outage is a time in which a node was silent. Back is zero while it lasts.
type outage struct {
	LastHeard int64 `json:"last_heard"`
	Back      int64 `json:"back,omitempty"`
}

func (l *Ledger) accountOf(sandbox api.Sandbox) int {
	return l.account(api.Scope{Organisation: sandbox.Organisation, Team: sandbox.Team, Member: sandbox.Member}, sandbox.Backend, sandbox.Labels)
}

func (l *Ledger) startRun(sandbox api.Sandbox, at int64) {
	if _, open := l.Runs[sandbox.ID]; !open {
		limits := sandbox.Resources
		l.Runs[sandbox.ID] = run{
			Account: l.accountOf(sandbox), Node: sandbox.Node, MilliCPU: uint64(max(limits.CPU, 0)), KiB: kib(int64(limits.Memory)), From: at,
		}
	}
}

// markStopping keeps a run open, since commands go on through their grace and saving takes CPU too. But
// nobody pays for a dead sandbox, or for a silent node's delay in stopping one.
func (l *Ledger) markStopping(sandbox api.Sandbox, at int64) {
	run, open := l.Runs[sandbox.ID]
	switch {
	case !open:
	case sandbox.Reason == api.ReasonLost || !sandbox.LastAlive.IsZero() || l.isSilent(run.Node):
		l.endRun(sandbox, at)
	default:
		run.Stopping = true
		l.Runs[sandbox.ID] = run
	}
}

func (l *Ledger) endRun(sandbox api.Sandbox, at int64) {
	run, open := l.Runs[sandbox.ID]
	if !open {
		return
	}
	end, outage := l.heardUntil(run.Node, at), l.Outages[run.Node]
	switch {
	case !sandbox.LastAlive.IsZero():
		end = min(at, sandbox.LastAlive.UnixMilli())
	case sandbox.Reason == api.ReasonLost && run.From < outage.Back && at-outage.Back <= rejoinWindow:
		end = outage.LastHeard
	}
	l.bookRun(sandbox.ID, end)
}

func (l *Ledger) bookRun(id string, end int64) {
	for _, span := range l.Runs[id].appendSpans(nil, end) {
		l.book(span, end)
	}
	delete(l.Runs, id)
}

func (l *Ledger) isSilent(node string) bool {
	outage, had := l.Outages[node]
	return had && outage.Back == 0
}

// heardUntil is how far a node's runs are known to have got.
func (l *Ledger) heardUntil(node string, now int64) int64 {
	if l.isSilent(node) {
		return min(now, l.Outages[node].LastHeard)
	}
	return now
}

func (l *Ledger) changeNode(node api.Node, at int64) {
	switch {
	case node.Silent && node.LastHeard.IsZero():
		l.Outages[node.Name] = outage{LastHeard: l.heardUntil(node.Name, at)}
	case node.Silent:
		l.Outages[node.Name] = outage{LastHeard: min(at, node.LastHeard.UnixMilli())}
	case l.isSilent(node.Name):
		l.Outages[node.Name] = outage{l.Outages[node.Name].LastHeard, at}
		// What was held back may have run over a budget.
		if _, holds := l.Holders[node.Name]; holds {
			l.Settled = min(l.Settled, l.Outages[node.Name].LastHeard)
			l.settle()
		}
	}
	if !node.Silent {
		return
	}
	for id, run := range l.Runs {
		if run.Stopping && run.Node == node.Name {
			l.bookRun(id, l.heardUntil(node.Name, at))
		}
	}
}

// joinNode charges nothing for the time in which the node was down, since nobody could stop its sandboxes.
func (l *Ledger) joinNode(inventory control.Inventory, at int64) {
	name := inventory.Node.Name
	for id, run := range l.Runs {
		if run.Node == name && !inventory.DownSince.IsZero() {
			l.skip(id, gap{inventory.DownSince.UnixMilli(), at})
		}
	}
	l.changeNode(inventory.Node, at)
	if delete(l.Holders, name); inventory.Allowances {
		if l.Holders == nil {
			l.Holders = map[string]int64{}
		}
		l.Holders[name] = inventory.DownSince.UnixMilli()
	}
}

func (l *Ledger) endSandbox(sandbox api.Sandbox, at int64) {
	l.endRun(sandbox, at)
	l.chargeSandboxStorage(sandbox, at)
}

// chargeSandboxStorage charges for what an ended sandbox has in storage from now on, in place of what it had.
func (l *Ledger) chargeSandboxStorage(sandbox api.Sandbox, at int64) {
	l.endStorage(sandbox.ID, at)
	bytes, until := int64(0), at+api.Retention.Milliseconds()
	if sandbox.JobResult != nil {
		bytes = sandbox.Output.StdoutBytes + sandbox.Output.StderrBytes
	}
	if work := sandbox.Work; work != nil {
		if bytes += work.Bytes; sandbox.Unpulled() {
			until = forever
		} else if !work.KeptUntil.IsZero() {
			until = work.KeptUntil.UnixMilli()
		}
	}
	if bytes > 0 && until > at {
		l.Storage[sandbox.ID] = span{l.accountOf(sandbox), api.ItemStorage, kib(bytes), at, until}
	}
}

func (l *Ledger) endStorage(key string, at int64) {
	if earlier, had := l.Storage[key]; had {
		l.book(earlier, at)
		delete(l.Storage, key)
	}
}

// chargeTeamStorage charges a team as a whole for its snapshots and templates, since they share what they have in common.
func (l *Ledger) chargeTeamStorage(storage api.Storage, at int64) {
	key := "/" + storage.Team
	if l.endStorage(key, at); storage.Bytes > 0 {
		account := l.account(api.Scope{Organisation: storage.Organisation, Team: storage.Team}, storage.Backend, nil)
		l.Storage[key] = span{account, api.ItemStorage, kib(storage.Bytes), at, forever}
	}
}

// bookExpired changes no total. Storage cannot be booked sooner, as its price may yet change.
func (l *Ledger) bookExpired() {
	for id, kept := range l.Storage {
		if kept.To <= l.Now {
			l.book(kept, kept.To)
			delete(l.Storage, id)
		}
	}
}

// openSpans are spans that are not booked, by account.
type openSpans map[int][]span

// horizon says how far a run counts.
type horizon func(run) int64

// heard counts each run as far as it is known to have got.
func (l *Ledger) heard(now int64) horizon {
	return func(r run) int64 { return l.heardUntil(r.Node, now) }
}

func (l *Ledger) addRuns(open openSpans, until horizon) openSpans {
	for _, run := range l.Runs {
		open[run.Account] = run.appendSpans(open[run.Account], until(run))
	}
	return open
}

func (l *Ledger) addStorage(open openSpans) openSpans {
	for _, kept := range l.Storage {
		open[kept.Account] = append(open[kept.Account], kept)
	}
	return open
}

// accrue adds to a copy of some lines what the spans come to between two times.
func (l *Ledger) accrue(copied *lines, spans []span, from, to int64) {
	for _, span := range spans {
		for line := range l.split(span, from, to) {
			copied.add(line)
		}
	}
}
