package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"godel.dev/godel/internal/base/home"
	"godel.dev/godel/internal/testkit/modeltest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/tests/buckets"
	"godel.dev/godel/tests/setup"
)

const (
	// logSize is 10 million tokens, at four bytes each.
	logSize  = 40_000_000
	hugeSize = 10 * api.GiB
	// idlePython is a child's code.
	idlePython = `"answer.update(content=1, ready=True)"`
)

// patterns are an ordinary search, and two of Python's best case, which is a literal.
var patterns = [][2]string{{"a pattern", `\b\w+-7\d\d7 .*status=5\d\d`}, {"a common literal", `took=1999ms`}, {"a rare literal", `needle`}}

// agentBench has a stack whose model runs each question as code, and takes a second over those that say so.
type agentBench struct {
	*stack
	results *results
	log     []byte
}

func benchAgents(ctx context.Context, r *rig, options options, results *results) (err error) {
	model := modeltest.Start(func(_ context.Context, request modeltest.Request) modeltest.Reply {
		if strings.HasPrefix(request.Question(), "# slowly") {
			time.Sleep(time.Second)
		}
		return modeltest.Code(request.Question())
	})
	defer model.Close()
	// Its godeld is a new one, which has done nothing else, and has keys that work only on loopback.
	for name, value := range buckets.S3Env {
		err = errors.Join(err, os.Setenv(name, value))
	}
	if err == nil {
		r.agents, err = r.up(ctx, "agents")
	}
	if err != nil {
		return err
	}
	b := &agentBench{stack: r.agents, results: results, log: makeLog()}
	secret := r.command(ctx, b.stack, "secret", "set", "KEY")
	secret.Stdin = strings.NewReader(modeltest.Key)
	for _, command := range []*exec.Cmd{secret, r.command(ctx, b.stack, "model", "set", "m", "--url", model.URL+"/v1", "--secret", "KEY", "--input-price", "1", "--output-price", "1")} {
		if _, err := setup.Output(command); err != nil {
			return err
		}
	}
	path := filepath.Join(r.dir, "log")
	if err := os.WriteFile(path, b.log, 0o644); err != nil {
		return err
	}
	return errors.Join(b.huge(ctx, options), b.searches(ctx, path, options), b.children(ctx, options))
}

func makeLog() []byte {
	random, words := rand.New(rand.NewPCG(1, 1)), strings.Fields("login checkout search upload export invoice refund sync")
	var log bytes.Buffer
	for line := 0; log.Len() < logSize; line++ {
		fmt.Fprintf(&log, "2026-01-31T%02d:%02d:%02dZ customer-%d %s request=%08x status=%d took=%dms\n", line/3600%24, line/60%60, line%60,
			random.IntN(100_000), words[random.IntN(len(words))], random.Uint32(), []int{200, 200, 200, 404, 503}[random.IntN(5)], random.IntN(2000))
	}
	return append(log.Bytes(), "a haystack's needle\n"...)
}

// ask runs code, and decodes the value of its variable result.
func (b *agentBench) ask(ctx context.Context, location, code string, result any) (api.RLMRun, error) {
	request := api.RLM{Context: location, Query: code + "\nimport json\nanswer.update(content=json.dumps(result), ready=True)"}
	request.MaxTurns, request.MaxBreadth, request.Timeout, request.BlockTimeout = 1, 10_000, api.Duration(time.Hour), api.Duration(time.Hour)
	request.MaxCalls = 100_000
	run, err := b.StartRLM(ctx, request, client.RLMOptions{})
	if err == nil {
		run, err = b.WaitRLM(ctx, run.ID)
	}
	if err == nil && json.Unmarshal([]byte(run.Answer), result) != nil {
		steps, _ := b.RLMSteps(ctx, run.ID, "1")
		err = fmt.Errorf("%s has no result: %v %+v", run.ID, run.State, steps)
	}
	return run, err
}

func (b *agentBench) bound(measured *subject, most time.Duration) {
	b.results.subjects = append(b.results.subjects, measured)
	b.results.targets = append(b.results.targets, target{measured.name, most.String(), float64(measured.percentile(95)) / float64(most), 1})
}

// repeated is the log over and over, and counts what is read of it.
type repeated struct {
	log  []byte
	read atomic.Int64
}

func (r *repeated) ReadAt(into []byte, offset int64) (count int, err error) {
	for count < len(into) {
		count += copy(into[count:], r.log[(offset+int64(count))%int64(len(r.log)):])
	}
	r.read.Add(int64(count))
	return count, nil
}

// huge reads an object that its server makes up as it is asked for.
func (b *agentBench) huge(ctx context.Context, options options) error {
	object, modified := &repeated{log: b.log}, time.Now()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		http.ServeContent(w, r, "", modified, io.NewSectionReader(object, 0, int64(hugeSize)))
	}))
	defer server.Close()
	location := "s3://logs/huge?" + buckets.S3Options(server.URL)
	first, touched := &subject{name: "10 GiB in S3: from the request until a first block has read from three places"}, 0
	for index := range options.slowRuns {
		began, length := time.Now(), 0
		run, err := b.ask(ctx, location, fmt.Sprintf("result = sum(len(context[at:at + 1000]) for at in range(%d, len(context), 4 << 30))", index<<20+5000), &length)
		steps, stepsErr := b.RLMSteps(ctx, run.ID, "1")
		if err := errors.Join(err, stepsErr); err != nil {
			return err
		}
		first.samples, touched = append(first.samples, steps[0].Blocks[0].EndedAt.Sub(began)), touched+length/1000
	}
	b.bound(first, time.Second)
	b.results.targets = append(b.results.targets, target{
		fmt.Sprintf("10 GiB in S3: %s fetched for %d places", api.Size(object.read.Load()).Rough(), touched), "1Mi each", float64(object.read.Load()) / float64(touched<<20), 1,
	})

	var pass struct{ Hits, Peak int }
	began := time.Now()
	if _, err := b.ask(ctx, location, "import resource\nhits = context.search('(needle)')\nlooked_up = context.view(0, 1 << 30).lookup('needle')\n"+
		"result = {'hits': len(hits), 'peak': resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}", &pass); err != nil {
		return err
	} else if pass.Hits != int(hugeSize)/len(b.log) {
		return fmt.Errorf("a pass over 10 GiB found %d needles", pass.Hits)
	}
	b.results.notes = append(b.results.notes, fmt.Sprintf("A search of all 10 GiB and the indexing of 1 GiB took %s.", time.Since(began).Round(time.Second)))
	daemon, _ := home.Home(b.home).Stack()
	status, err := os.ReadFile(fmt.Sprint("/proc/", daemon.Process.Pid, "/status"))
	const most = 256 * api.MiB
	for process, peak := range map[string]api.Size{"godeld": statusSize(string(status), "VmHWM"), "python3": api.Size(pass.Peak) * api.KiB} {
		b.results.targets = append(b.results.targets, target{fmt.Sprintf("10 GiB in S3: %s had %s at most", process, peak.Rough()), most.String(), float64(peak) / float64(most), 1})
	}
	return err
}

// searches has one interpreter take turns between its context and a copy of that in its own sandbox.
func (b *agentBench) searches(ctx context.Context, path string, options options) error {
	encoded, _ := json.Marshal(patterns)
	code := fmt.Sprintf(`import re, time
with open('copy', 'w') as copy:
    for chunk in context.chunks(1 << 20): copy.write(str(chunk))
result = {}
def timed(name, work):
    began = time.perf_counter_ns()
    found = len(work())
    result.setdefault(name, []).append(time.perf_counter_ns() - began)
    return found
timed('index', lambda: context.lookup('needle'))
for run in range(%d):
    for name, pattern in %s:
        assert timed('plain ' + name, lambda: re.findall(pattern, open('copy').read(), re.M)) == timed(name, lambda: context.search(pattern))
    assert timed('lookup', lambda: context.lookup(f'customer-{71000 + run}')) > 0
open('copy', 'w').close()`, options.slowRuns, encoded)
	var times map[string][]time.Duration
	if _, err := b.ask(ctx, path, code, &times); err != nil {
		return err
	}
	timed := func(key, name string) *subject {
		measured := &subject{name: "10M tokens: " + name, samples: times[key]}
		b.results.subjects = append(b.results.subjects, measured)
		return measured
	}
	timed("index", "building the index")
	lookup := timed("lookup", "a look-up")
	for _, pattern := range patterns {
		name := pattern[0]
		search := timed(name, "a search for "+name)
		b.results.compare(search, timed("plain "+name, "plain Python on a file, for "+name), 2)
		if pattern[1] != "needle" {
			b.results.compare(lookup, search, 1.0/20)
		}
	}
	return nil
}

func (b *agentBench) children(ctx context.Context, options options) error {
	var answers []string
	run, err := b.ask(ctx, "", fmt.Sprintf("import time\nresult = [time.sleep(%g) or rlm_agent(%s, context).text for _ in range(%d)]",
		2*options.pause.Seconds(), idlePython, max(options.runs/4, 1)), &answers)
	agents, agentsErr := b.RLMAgents(ctx, run.ID)
	if err := errors.Join(err, agentsErr); err != nil {
		return err
	}
	ready := &subject{name: "from rlm_agent until the child's REPL is ready"}
	for _, child := range agents[1:] {
		if child.State != api.RLMSucceeded {
			return fmt.Errorf("child %s: %s", child.ID, child.Error)
		}
		ready.samples = append(ready.samples, child.ReadyAt.Sub(child.StartedAt))
	}
	b.bound(ready, 100*time.Millisecond)

	crowd := &subject{name: "a run of 100 children, each with a model call of 1 s", run: func(ctx context.Context) (time.Duration, error) {
		var answered int
		began := time.Now()
		run, err := b.ask(ctx, "", `result = sum(int(r.text) for r in rlm_agent_batched(['# slowly\n' + `+idlePython+`] * 100, context))`, &answered)
		took := time.Since(began)
		agents, agentsErr := b.RLMAgents(ctx, run.ID)
		for _, child := range agents {
			if child.Borrowed || answered != 100 {
				err = errors.New("not all 100 children answered, each from a sandbox of its own")
			}
		}
		return took, errors.Join(err, agentsErr)
	}}
	if err := sample(ctx, []*subject{crowd}, max(options.slowRuns/2, 1), time.Second); err != nil {
		return err
	}
	b.bound(crowd, 5*time.Second)
	return nil
}
