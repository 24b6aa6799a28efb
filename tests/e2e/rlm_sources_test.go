package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gocloud.dev/blob"

	_ "godel.dev/godel/internal/daemon/cloudblob"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/modeltest"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/tests/buckets"
)

func TestRLMReadsBuckets(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	s3, gcs := buckets.S3(t, "logs").Use(t), buckets.GCS(t, "logs").Use(t)
	s := newStack(t).with(buckets.Variables(s3.Env)...).with(buckets.Variables(gcs.Env)...)
	s.godel("up")
	m := s.newModel()
	for name, bucket := range map[string]buckets.Bucket{"s3": s3, "gcs": gcs} {
		s.run(name, func(t *testing.T, s *stack) {
			objects, err := blob.OpenBucket(t.Context(), bucket.URL+"?"+bucket.Options)
			require.NoError(t, err)
			defer objects.Close()
			for key, content := range map[string]string{
				"2026/01 #1.log": strings.Repeat("globex fine\n", 200_000) + "acme E1\n", "2026/02/b.log": "acme E2", "2026/empty": "", "20260": "another's",
			} {
				require.NoError(t, objects.WriteAll(t.Context(), key, []byte(content), nil))
			}
			ada := s.newTeam(name, "--bucket", bucket.URL+"/2026?"+bucket.Options)
			code := finishing("[[f.name for f in context.files], [hit.line for hit in context.lookup('acme')], len(context.search('fine$')), context[-8:]]")
			for _, prefix := range []string{"/2026/", "/2026"} {
				assert.JSONEq(t, `[["2026/01 #1.log", "2026/02/b.log", "2026/empty"], ["acme E1", "acme E2"], 200000, "acme E2\n"]`, ada.answer(code, "--context", bucket.URL+prefix))
			}
			assert.Equal(t, "acme E2", ada.answer(finishing("context[:]"), "--context", bucket.URL+"/2026/02/b.log"))
			assert.Equal(t, api.CodeNotFound, ada.ask(code, "--context", bucket.URL+"/2026/03/").Error.Code)
			ada.fails(1, "not under one of the team's buckets", "rlm", "--context", bucket.URL+"/20260", code)

			id := s.begin("llm_query('hold "+name+"')\ncontext[:]\nllm_query('went on')", "--context", bucket.URL+"/20260?"+bucket.Options)
			s.awaitCalls(m, "hold "+name, 1)
			require.NoError(t, objects.WriteAll(t.Context(), "20260", []byte("same size"), nil))
			close(m.hold(name))
			s.fails(1, `"20260" has changed`, "rlm", "wait", id)
			assert.Empty(t, m.calls("went on"))
		})
	}
}

// firstTask solves task 1 in the way that a model is meant to. Its sub-calls read a label off each question.
const firstTask = `users = set()
chunks = [list(chunk) for chunk in context.chunks(4000)]
for lines, labels in zip(chunks, llm_query_batched(['\n'.join(lines) for lines in chunks])):
    users |= {line.split(' || ')[1][6:] for line, label in zip(lines, labels.split()) if label in ('NUM', 'LOC')}`

func TestRLMBenchmark(t *testing.T) {
	hosttest.Slow(t, hosttest.CI)
	t.Parallel()
	s := upStack(t)
	s.newModel()
	oracle := modeltest.Start(func(_ context.Context, request modeltest.Request) (reply modeltest.Reply) {
		if request.IsAgent() {
			return modeltest.Finish(firstTask, "'\\n'.join(f'({a}, {b})' for a in users for b in users if a < b)")
		}
		for line := range strings.Lines(request.Question()) {
			if _, label, found := strings.Cut(line, "It is "); found {
				reply.Text += label
			}
		}
		return reply
	})
	defer oracle.Close()
	s.addModel("oracle", "--url", oracle.URL+"/v1")
	var trec strings.Builder
	for _, label := range []string{"DESC", "ENTY", "HUM", "NUM", "LOC", "ABBR"} {
		fmt.Fprintf(&trec, "%s:any It is %[1]s\n", label)
	}
	path := s.write("train.label", trec.String())

	table := s.godel("rlm", "bench", path, "--model", "oracle", "--lines", "100")
	assert.Regexp(t, `\n1 +\d+ +100\.0% +\$0\.\d+ +[\d.]+s +0\.0% +\$0\.\d+ +[\d.]+s +[1-9]\d\.\d%\n(.*\n){19}all `, table)
	rows := parse[[]struct{ RLM struct{ F1 float64 } }](t, s.godel("rlm", "bench", path, "--model", "oracle", "--lines", "4000", "--tasks", "1,2", "--dir", s.dir, "--json"))
	require.Len(t, rows, 2)
	assert.Equal(t, 1.0, rows[0].RLM.F1)
	assert.Less(t, rows[1].RLM.F1, 0.9, "the answer to another task")
	s.fails(1, "bad.label:2: ", "rlm", "bench", s.write("bad.label", "NUM:a b\nc"))
}
