package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

// endpoint is called as curl would call it, with none of package client's help.
type endpoint struct {
	t                  *testing.T
	url, authorization string
}

type response struct {
	status int
	body   string
}

func (s *stack) gateway() endpoint {
	access := s.access()
	return endpoint{s.t, access["GODEL_URL"], "Bearer " + access["GODEL_TOKEN"]}
}

func (e endpoint) call(method, path, body string, namesAndValues ...string) response {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(e.t.Context(), patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, e.url+path, strings.NewReader(body))
	require.NoError(e.t, err)
	request.Close = true
	// This is what `curl -d` calls any body.
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if e.authorization != "" {
		request.Header.Set("Authorization", e.authorization)
	}
	for header := range slices.Chunk(namesAndValues, 2) {
		request.Header.Set(header[0], header[1])
	}
	answer, err := http.DefaultClient.Do(request)
	require.NoError(e.t, err)
	defer answer.Body.Close()
	content, err := io.ReadAll(answer.Body)
	require.NoError(e.t, err)
	return response{answer.StatusCode, string(content)}
}

func decode[T any](t *testing.T, status int, answer response) T {
	t.Helper()
	require.Equal(t, status, answer.status, answer.body)
	return parse[T](t, answer.body)
}

func TestHTTP(t *testing.T) {
	t.Parallel()
	s := upStack(t)
	spawn := func(fields string) string { return fmt.Sprintf(`{"isolation":%q%s}`, s.isolation, fields) }

	s.run("a job in one call", func(t *testing.T, s *stack) {
		curl, body := s.gateway(), spawn(`,"command":["sh","-c","echo out; echo err >&2; exit 2"]`)
		job := decode[api.Sandbox](t, 201, curl.call("POST", "/v1/sandboxes?wait=ended", body, "Idempotency-Key", "one"))
		assert.Equal(t, 2, job.ExitCode)
		assert.Equal(t, "out\n", job.Stdout)
		assert.Equal(t, response{200, "err\n"}, curl.call("GET", job.Output.Path+"?stream=stderr", ""))
		assert.Equal(t, job, decode[api.Sandbox](t, 201, curl.call("POST", "/v1/sandboxes", body, "Idempotency-Key", "one")))
		assert.Equal(t, 409, curl.call("POST", "/v1/sandboxes", spawn(""), "Idempotency-Key", "one").status)
	})

	s.run("events resume after a sequence", func(t *testing.T, s *stack) {
		id := s.spawn("--", "true")
		s.godel("wait", id)
		curl, path := s.gateway(), "/v1/events?sandbox="+id
		lines := slices.Collect(strings.Lines(curl.call("GET", path, "").body))
		require.Len(t, lines, len(allJobFacts))
		for index, line := range lines {
			after := parse[struct{ Sequence string }](t, line).Sequence
			assert.Equal(t, response{200, strings.Join(lines[index+1:], "")}, curl.call("GET", path+"&after="+after, ""))
		}
	})

	s.run("a sandbox's life", func(t *testing.T, s *stack) {
		curl := s.gateway()
		sandbox := decode[api.Sandbox](t, 201, curl.call("POST", "/v1/sandboxes", spawn(`,"memory":"256Mi","label":{"via":"curl"}`)))
		assert.Equal(t, api.Running, sandbox.State)
		path := "/v1/sandboxes/" + sandbox.ID
		assert.Equal(t, sandbox, decode[api.Sandbox](t, 200, curl.call("GET", path, "")))
		assert.Equal(t, []api.Sandbox{sandbox}, decode[[]api.Sandbox](t, 200, curl.call("GET", "/v1/sandboxes?label=via=curl", "")))

		assert.Equal(t, response{status: 204}, curl.call("PUT", path+"/file?path=tool&mode=755", "#!/bin/sh\necho ran | tee made\n"))
		assert.Equal(t, "ran\n", string(decode[api.ExecResult](t, 200, curl.call("POST", path+"/exec", `{"command":["./tool"]}`)).Stdout))
		assert.Equal(t, response{200, "ran\n"}, curl.call("POST", path+"/processes", `{"command":["./tool"]}`))
		assert.Equal(t, response{200, "ran\n"}, curl.call("GET", path+"/file?path=made", ""))

		decode[api.Process](t, 201, curl.call("POST", path+"/processes", `{"id":"echo","command":["cat"],"stdin":true,"detach":true}`))
		assert.Equal(t, response{status: 204}, curl.call("POST", path+"/processes/echo/stdin?close", "typed"))
		assert.Equal(t, response{200, "typed"}, curl.call("GET", path+"/processes/echo/output", ""))
		assert.Equal(t, response{200, "ped"}, curl.call("GET", path+"/processes/echo/output?offset=2", ""))

		decode[api.Process](t, 201, curl.call("POST", path+"/processes", `{"id":"nap","command":["sleep","1000"],"detach":true}`))
		assert.Equal(t, response{status: 204}, curl.call("POST", path+"/processes/nap/signal", `{"signal":"SIGTERM"}`))
		assert.Equal(t, response{status: 200}, curl.call("GET", path+"/processes/nap/output", ""))
		exits := map[string]*api.Exit{}
		for _, process := range decode[[]api.Process](t, 200, curl.call("GET", path+"/processes", "")) {
			exits[process.ID] = process.Exit
		}
		assert.Equal(t, &api.Exit{Code: 143, Signal: "SIGTERM"}, exits["nap"])

		assert.Equal(t, api.Stopped, decode[api.Sandbox](t, 200, curl.call("DELETE", path+"?grace=0", "")).State)
		assert.Equal(t, api.CodeNotRunning, decode[api.ErrorResponse](t, 409, curl.call("POST", path+"/exec", `{"command":["true"]}`)).Error.Code)
	})

	s.run("errors have a status, a code and a field", func(t *testing.T, s *stack) {
		curl, path := s.gateway(), "/v1/sandboxes/"+s.spawn()
		for _, bad := range []struct {
			method, path, body string
			status             int
			code               api.Code
			field              string
		}{
			{"POST", "/v1/sandboxes", `{"command":`, 400, api.CodeInvalid, "data"},
			{"POST", "/v1/sandboxes", `[]`, 400, api.CodeInvalid, "data"},
			{"POST", "/v1/sandboxes", `{"command":"ls -l"}`, 400, api.CodeInvalid, "command"},
			{"POST", "/v1/sandboxes", `{"labels":{}}`, 400, api.CodeInvalid, "labels"},
			{"POST", "/v1/sandboxes", `{"isolation":"vm"}`, 422, api.CodeUnsupported, "isolation"},
			{"POST", "/v1/sandboxes", strings.Repeat(" ", 300<<10), 413, api.CodeTooLarge, "data"},
			{"POST", "/v1/sandboxes?wait=forever", `{}`, 400, api.CodeInvalid, "wait"},
			{"POST", path + "/exec", `{}`, 400, api.CodeInvalid, "command"},
			{"GET", path + "/file", "", 400, api.CodeInvalid, "path"},
			{"DELETE", path + "?grace=some", "", 400, api.CodeInvalid, "grace"},
			{"GET", "/v1/events?after=start", "", 400, api.CodeInvalid, "after"},
			{"GET", path + "/nothing", "", 404, api.CodeNotFound, ""},
			{"GET", "/v1/sandboxes/sb-missing", "", 404, api.CodeNotFound, ""},
			{"GET", "/v2", "", 404, api.CodeNotFound, ""},
		} {
			fault := decode[api.ErrorResponse](t, bad.status, curl.call(bad.method, bad.path, bad.body)).Error
			assert.Equal(t, &api.Error{Code: bad.code, Field: bad.field, Message: fault.Message}, fault, "%s %s", bad.method, bad.path)
		}
	})
}
