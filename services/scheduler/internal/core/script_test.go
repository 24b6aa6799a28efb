package core

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/state/tenancy"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

var update = flag.Bool("update", false, "rewrite the scripts' indented lines from what happens")

// A script has an input on each line that starts at the margin, and below it, indented, the events
// that follow. A sandbox goes by the id of the request that spawned it, as @id, a fork as @id0 and so
// on, with a + for each retry, and a snapshot as %id. A keeper is a node that has snapshots.
//
//	join NODE CAPACITY LEVEL,… [@HELD…]    silent NODE    beat NODE [PRESSURE]    wait DURATION
//	spawn|stop|… TEAM ID DATA              start|exit|end|unsaved|fail NODE @SANDBOX
//	operator apply|team|… ID DATA          spent TEAM DOLLARS BUDGET
//	keeper NODE [@HELD…]                   idle|busy|built NODE @SANDBOX
//	saved|failed|derived|unchanged|unconfirmed|lacks NODE @SANDBOX    aside NODE @SANDBOX
//	stored NODE %SNAPSHOT BYTES            unstored NODE %SNAPSHOT    measured TEAM BYTES COUNTED
//
//	as $TOKEN VERB TEAM ID DATA            deadline DURATION|none    checkpoint FILE    log FILE
//
// The verbs of upkeep are in upkeep_test.go. A rollout goes by #id and a token by $id. HASH stands for
// a hash that is the line's own.
func TestScripts(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			transcript := play(t, string(content))
			if *update {
				require.NoError(t, os.WriteFile(path, []byte(transcript), 0o644))
				return
			}
			require.Equal(t, string(content), transcript)
		})
	}
}

type script struct {
	*cell
	// ids turns names into sandbox ids, and names does the reverse.
	ids, names []string
	// released has what a release logged for each of the next lines.
	released []string
}

func play(t *testing.T, text string) string {
	s := &script{cell: newCell(t)}
	reader := newReader()
	var transcript strings.Builder
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		transcript.WriteString(line)
		if line[0] == '#' || line[0] == '\n' {
			continue
		}
		before := len(s.log)
		if words := strings.Fields(strings.NewReplacer(append(s.ids, "HASH", tenancy.Hash(line))...).Replace(line)); len(s.released) > 0 {
			s.replay(words)
		} else {
			s.do(words)
		}
		s.requireValid(before)
		for _, event := range s.log[before:] {
			if sandbox, err := events.SandboxQueued.Data(event); err == nil && sandbox.Generation == 1 {
				s.name("@"+event.RequestID+sandbox.Request.Env["GODEL_FORK_INDEX"]+strings.Repeat("+", max(sandbox.Attempt-1, 0)), sandbox.ID)
			}
			if snapshot, err := events.SnapshotRequested.Data(event); err == nil {
				s.name("%"+event.RequestID, snapshot.ID)
			}
			if event.Type == events.RolloutStarted.Name {
				s.name("#"+event.RequestID, event.Subject)
			}
			if event.Type == events.TokenCreated.Name {
				s.name("$"+event.RequestID, event.Subject)
			}
		}
		for _, event := range s.log[before:] {
			if !slices.Contains([]string{control.KeyUsed.Name, control.FairShareChanged.Name, control.BreakerCounted.Name, control.MoveChanged.Name}, event.Type) {
				fmt.Fprintf(&transcript, "  %s\n", strings.NewReplacer(s.names...).Replace(describe(event)))
			}
		}
		reader.requireAgreement(s.cell)
		// Every step also shows that a checkpoint loses nothing.
		s.state = s.reloaded()
	}
	return transcript.String()
}

func (s *script) name(name, id string) {
	s.ids, s.names = append([]string{name, id}, s.ids...), append(s.names, id, name)
}

func (s *script) join(node api.Node, held []string) {
	inventory := control.Inventory{Node: node}
	for _, id := range held {
		inventory.Sandboxes = append(inventory.Sandboxes, control.Ref{ID: id, Generation: 1})
	}
	observe(s.cell, node.Name, control.ObservedInventory, inventory)
}

func (s *script) number(word string) int64 {
	number, err := strconv.ParseInt(word, 10, 64)
	require.NoError(s.t, err)
	return number
}

// awaitDeadline checks when the state asks to be woken, and lets that time pass.
func (s *script) awaitDeadline(after string) {
	s.wait(0)
	deadline := s.state.NextDeadline(s.now)
	if after == "none" {
		require.Zero(s.t, deadline)
		return
	}
	require.Equal(s.t, after, deadline.Sub(s.now).String())
	s.wait(deadline.Sub(s.now))
}

// replay applies a release's decisions, which today's may differ from.
func (s *script) replay(words []string) {
	var decisions []events.Event
	require.NoError(s.t, json.Unmarshal([]byte(s.released[0]), &decisions))
	for _, event := range decisions {
		require.NoError(s.t, s.state.Apply(event))
	}
	s.released, s.log = s.released[1:], append(s.log, decisions...)
	if duration, err := time.ParseDuration(words[1]); words[0] == "wait" && err == nil {
		s.now = s.now.Add(duration)
	}
}

// reportEnd ends a sandbox as a node with snapshots does.
func (s *script) reportEnd(verb, node string, ref control.Ref) {
	sandbox := s.state.Sandboxes[ref.ID]
	report := control.EndReport{Ref: ref, Snapshot: &control.SnapshotReport{Snapshot: sandbox.Saving, SnapshotContent: api.SnapshotContent{AddedBytes: 40}}}
	if sandbox.View.IsJob() {
		report.Result = &api.JobResult{}
	}
	switch verb {
	case "saved":
		report.Work = &api.Work{Changed: true, Pending: true}
	case "derived":
		report.Work = &api.Work{Changed: true}
	case "unchanged":
		report.Work = &api.Work{KeptUntil: s.now.Add(api.Retention)}
	case "failed":
		report.Reason, report.Error = api.ReasonSaveFailed, api.Errorf(api.CodeInternal, "no luck")
		report.Snapshot.Error = report.Error
	case "lacks":
		report = control.EndReport{Ref: ref}
	}
	observe(s.cell, node, control.ObservedEnd, report)
}

// restore goes on from a stored checkpoint, which must hold what the script has led to so far.
func (s *script) restore(path string) {
	stored, err := os.ReadFile(path)
	require.NoError(s.t, err)
	require.JSONEq(s.t, string(stored), string(s.encode(s.state)), "the same log leads to the same state")
	var checkpoint *State
	require.NoError(s.t, json.Unmarshal(stored, &checkpoint))
	s.state = Restore(checkpoint)
	require.JSONEq(s.t, string(stored), string(s.encode(s.state)), "no field is lost")
}

func (s *script) do(words []string) {
	ref := control.Ref{ID: words[len(words)-1], Generation: 1}
	if sandbox := s.state.Sandboxes[ref.ID]; sandbox != nil {
		ref = sandbox.ref()
	}
	if move := s.state.Moves[ref.ID]; move != nil && move.Migration.Node == words[1] {
		ref.Generation = move.Migration.Generation
	}
	switch verb, name := words[0], words[1]; verb {
	case "as":
		s.requestAs(new(s.state.Directory.Tokens[name].Caller), words[3], words[2], words[4], strings.Join(words[5:], " "))
	case "checkpoint":
		s.restore(name)
	case "log":
		log, err := os.ReadFile(name)
		require.NoError(s.t, err)
		s.released = slices.Collect(strings.Lines(string(log)))
	case "saved", "derived", "unchanged", "failed", "lacks":
		s.reportEnd(verb, name, ref)
	case "unconfirmed":
		observe(s.cell, name, control.ObservedExit, control.EndReport{Ref: ref, Unconfirmed: true})
	case "aside":
		observe(s.cell, name, control.ObservedInventory, control.Inventory{Node: keeperNode(name, 10), SetAside: []string{"of-" + ref.ID, "stranger"}})
	case "deadline":
		s.awaitDeadline(name)
	case "join":
		capacity, _ := strconv.Atoi(words[2])
		var levels []api.Isolation
		for level := range strings.SplitSeq(words[3], ",") {
			levels = append(levels, api.Isolation(level))
		}
		s.join(testNode(name, capacity, levels...), words[4:])
	case "keeper":
		s.join(keeperNode(name, 10), words[2:])
	case "machines":
		node := keeperNode(name, 10)
		node.Backend, node.Capabilities.Isolations = "machines", map[api.Isolation]api.Limits{api.Isolation(words[2]): {}}
		node.Capabilities.Monitor, node.Capabilities.Memory, node.Capabilities.Defaults.Memory = "a monitor", true, 512*api.MiB
		s.join(node, nil)
	case "stored":
		content := api.SnapshotContent{AddedBytes: s.number(words[3]), Holds: s.state.Catalog.Snapshots[words[2]].Holds}
		observe(s.cell, name, control.ObservedSnapshot, control.SnapshotReport{Snapshot: words[2], SnapshotContent: content, Fetched: true})
	case "unstored":
		observe(s.cell, name, control.ObservedSnapshot, control.SnapshotReport{Snapshot: words[2], Error: api.Errorf(api.CodeInternal, "no luck")})
	case "measured":
		observe(s.cell, control.SnapshotNode, control.ObservedStorage, control.StorageReport{Team: name, Bytes: s.number(words[2]), Counted: s.number(words[3])})
	case "idle", "busy":
		observe(s.cell, name, control.ObservedIdle, control.IdleReport{Ref: ref, Idle: verb == "idle"})
	case "built":
		observe(s.cell, name, control.ObservedEnd, control.EndReport{Ref: ref, Result: &api.JobResult{}})
	case "silent", "beat":
		s.commit(s.state.Presence(s.now, name, map[string]time.Time{"silent": s.now}[verb], strings.Join(words[2:], " ")))
	case "wait":
		duration, err := time.ParseDuration(name)
		require.NoError(s.t, err)
		s.wait(duration)
	case "operator":
		s.requestAs(&tenancy.Operator, api.DefaultTeam, name, words[2], strings.Join(words[3:], " "))
	case "spent":
		spent, _ := api.ParseMoney(words[2])
		budget, _ := api.ParseMoney(words[3])
		s.spend(name, spent, budget)
	case "start":
		observe(s.cell, name, control.ObservedStart, control.StartReport{Ref: ref, Instance: "of-" + ref.ID})
	case "exit":
		observe(s.cell, name, control.ObservedExit, control.EndReport{Ref: ref, Reason: api.ReasonFinished})
	case "end":
		report := control.EndReport{Ref: ref, Work: &api.Work{Changed: true}}
		if sandbox := s.state.Sandboxes[ref.ID]; sandbox != nil && sandbox.View.IsJob() {
			report.Result = &api.JobResult{ExitCode: 3}
		}
		observe(s.cell, name, control.ObservedEnd, report)
	case "unsaved", "fail":
		reason := map[string]api.Reason{"unsaved": api.ReasonSaveFailed, "fail": api.ReasonStartFailed}[verb]
		observe(s.cell, name, control.ObservedEnd, control.EndReport{Ref: ref, Reason: reason, Error: api.Errorf(api.CodeInternal, "no luck")})
	default:
		if !s.doUpkeep(words, ref) {
			s.request(name, verb, words[2], strings.Join(words[3:], " "))
		}
	}
}

func describe(event events.Event) string {
	words := []string{events.ShortName(event.Type), event.Subject}
	if !strings.HasPrefix(words[0], "sandbox.") {
		words = append(words, describeKept(event)...)
	}
	if sandbox, ok := events.SandboxOf(event); ok {
		words = append(words, string(sandbox.Reason))
		if sandbox.Generation > 1 {
			words = append(words, fmt.Sprint("generation ", sandbox.Generation), map[bool]string{true: "from"}[sandbox.From != ""], sandbox.From)
		}
		if sandbox.Snapshot != "" {
			words = append(words, "saved as", sandbox.Snapshot)
		}
		switch {
		case event.Type == events.SandboxStarting.Name:
			words = append(words, "on", sandbox.Node, "at", string(sandbox.Isolation))
			if strings.Contains(sandbox.Template, ":") {
				words = append(words, "as", sandbox.Template)
			}
			if sandbox.Monitor != "" {
				words = append(words, "with", sandbox.Resources.Memory.String())
			}
		case event.Type == events.RequestRepeated.Name:
			words = append(words, string(sandbox.State))
		case event.Type == events.SandboxFinished.Name:
			words = append(words, "exit", strconv.Itoa(sandbox.ExitCode))
		case sandbox.Work != nil && sandbox.Work.Error != "":
			words = append(words, strconv.Quote(sandbox.Work.Error))
		case sandbox.Error != nil:
			words = append(words, strconv.Quote(sandbox.Error.Message))
		}
	}
	if rejection, err := events.RequestRejected.Data(event); err == nil {
		words = append(words, string(rejection.Code), strconv.Quote(rejection.Message))
	}
	if order, err := control.StopCommand.Data(event); err == nil {
		words = append(words, "to", order.Node, "grace", order.Grace.String(), map[bool]string{true: "discarding"}[order.Discard])
		if order.Capture != nil {
			words = append(words, "saving", order.Capture.Snapshot)
		}
		words = append(words, map[bool]string{true: "early"}[order.Early], map[bool]string{true: "unconfirmed"}[order.Unconfirmed])
	}
	if order, err := control.StartCommand.Data(event); err == nil && order.Recover != nil {
		words = append(words, "recovering", order.Recover.Instance)
	}
	if order, err := control.SnapshotCommand.Data(event); err == nil && order.Memory {
		words = append(words, "with memory")
	}
	if order, err := control.PauseCommand.Data(event); err == nil {
		words = append(words, strconv.FormatBool(order.Paused))
	}
	if words = append(words, describeUpkeep(event)...); control.IsFact(event) {
		words = append(words, "["+strings.TrimSpace(event.Team+" "+event.RequestID)+"]")
	}
	words = slices.DeleteFunc(words, func(word string) bool { return strings.HasPrefix(word, "vol-") })
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

// describeKept has the telling fields of an event about a snapshot, a template or a volume.
func describeKept(event events.Event) []string {
	var data struct {
		ID, Name, Snapshot, Node string
		Version, Bytes           int
		Error                    api.Error
		control.PoolsOrder
	}
	_ = json.Unmarshal(event.Data, &data)
	switch noun, _, _ := strings.Cut(events.ShortName(event.Type), "."); {
	case noun == "snapshot":
		return []string{data.ID, data.Error.Message}
	case noun == "template":
		return []string{fmt.Sprint(data.Name, ":", data.Version), data.Error.Message}
	case noun == "volume":
		return []string{data.Name, data.Node}
	case event.Type == events.TokenCreated.Name:
		token, _ := events.TokenCreated.Data(event)
		return []string{string(token.Role), token.Member, "of", cmp.Or(token.Team, token.Organisation, "all"), map[bool]string{false: "until " + token.ExpiresAt.Format(time.Kitchen)}[token.ExpiresAt.IsZero()]}
	case event.Type == events.PriceSet.Name:
		price, _ := events.PriceSet.Data(event)
		return []string{price.Backend, price.CPUHour.String(), "from", price.Effective.Format(time.DateOnly)}
	case event.Type == events.UsageRecorded.Name:
		spent, _ := events.UsageRecorded.Data(event)
		return []string{spent.Cost.String(), "by", spent.Member, spent.Backend, fmt.Sprint(spent.Label)}
	case noun == "storage":
		return []string{strconv.Itoa(data.Bytes)}
	case event.Type == control.PoolsCommand.Name:
		return []string{fmt.Sprint(len(data.Pools), " pools, ", len(data.RemovedVolumes), " volumes to remove")}
	}
	return []string{data.Snapshot}
}
