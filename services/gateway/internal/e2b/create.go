package e2b

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const (
	defaultTimeout = api.Duration(300 * time.Second)
	// olderTimeout is the default of the routes that have no version.
	olderTimeout = api.Duration(15 * time.Second)
	maxSeconds   = 10 * 365 * 24 * 60 * 60
	// readyTimeout leaves time to answer within the minute that clients wait.
	readyTimeout = api.Duration(50 * time.Second)
)

func (c *call) timeout(seconds *int) (api.Duration, error) {
	switch {
	case seconds == nil && strings.HasPrefix(c.r.URL.Path, "/v2/"):
		return defaultTimeout, nil
	case seconds == nil:
		return olderTimeout, nil
	case *seconds < 0 || *seconds > maxSeconds:
		return 0, api.Invalidf("timeout", "%d is not between 0 and %d seconds", *seconds, maxSeconds)
	}
	// To Godel, zero is no end.
	return api.Duration(max(time.Duration(*seconds)*time.Second, time.Millisecond)), nil
}

func isOff(setting *bool) bool { return setting != nil && !*setting }

func (c *call) create() error {
	var wanted e2bwire.NewSandbox
	if err := c.read(&wanted); err != nil {
		return err
	}
	spawn, hasMemory, err := c.spawnOf(&wanted)
	if err != nil {
		return err
	}
	var options client.SpawnOptions
	if key := c.r.Header.Get("Idempotency-Key"); key != "" {
		options.Key = "e2b/" + key
	}
	native, err := c.godel.Spawn(c.ctx, spawn, options)
	if err != nil {
		return err
	}
	c.sandbox = c.noted(native)
	if !hasMemory && native.State == api.Running {
		if err := c.startUp(&c.sandbox); err != nil {
			c.discard(native.ID)
			return err
		}
	}
	return c.reply(http.StatusCreated, c.access(&c.sandbox))
}

func (c *call) spawnOf(wanted *e2bwire.NewSandbox) (spawn api.Spawn, hasMemory bool, err error) {
	switch {
	case wanted.MCP != nil:
		err = unsupported("mcp", "start an MCP server in the sandbox with a command")
	case len(wanted.IAM) > 0:
		err = unsupported("iam", "give the sandbox a secret")
	case len(wanted.Network.HTTPSPorts) > 0:
		err = unsupported("httpsPorts", "serve plain HTTP in the sandbox")
	case wanted.AutoResume.Enabled && !wanted.AutoPause:
		err = api.Invalidf("autoResume", "needs autoPause")
	}
	spawn = api.Spawn{Env: wanted.EnvVars, Label: labelsOf(wanted.Metadata), User: defaultUser, NoQueue: true}
	var timeoutErr, networkErr error
	spawn.TTL, timeoutErr = c.timeout(wanted.Timeout)
	spawn.Allow, spawn.Header, networkErr = c.rulesOf(wanted.Network.Egress, wanted.Internet)
	if err := cmp.Or(err, timeoutErr, networkErr); err != nil {
		return spawn, false, err
	}
	if wanted.AutoPause {
		spawn.OnExpiry = api.ExpiryPauses
	}
	for _, mount := range wanted.VolumeMounts {
		spawn.Volume = append(spawn.Volume, nativeName(mount.Name)+":"+mount.Path)
	}
	kept := note{
		Template: cmp.Or(wanted.TemplateID, baseTemplate), Metadata: wanted.Metadata, Timeout: spawn.TTL, Identity: maps.Clone(wanted.EnvVars),
		AutoResume: wanted.AutoResume.Enabled, ColdPause: isOff(wanted.AutoPauseMemory),
		Private: isOff(wanted.Network.AllowPublicTraffic), MaskHost: wanted.Network.MaskRequestHost, Trusts: len(spawn.Header) > 0,
	}
	maps.DeleteFunc(kept.Identity, func(name, _ string) bool { return !slices.Contains([]string{"HOME", "USER", "LOGNAME"}, name) })
	from, err := c.origin(kept.Template)
	spawn.Template, spawn.From, kept.templateDefaults = from.template, from.snapshot.ID, from.templateDefaults
	spawn.Note = notes(kept)
	return spawn, from.snapshot.HoldsMemory(), err
}

// labelsOf has the metadata that can be labels, by which Godel's own commands and bills can then select.
func labelsOf(metadata map[string]string) map[string]string {
	labels := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(metadata)) {
		if one := (api.Spawn{Label: map[string]string{key: metadata[key]}}); one.Validate() == nil && len(labels) < api.MaxLabels {
			labels[key] = metadata[key]
		}
	}
	return labels
}

// startUp runs a template's start command, which E2B would have in the template's memory.
func (c *call) startUp(s *sandbox) error {
	runner, err := s.accountOf("")
	if err != nil {
		return err
	}
	values, err := c.startValues(s)
	if err != nil {
		return err
	}
	if s.note.Start != "" {
		start := runner.command(s, e2bwire.ProcessConfig{Cmd: "/bin/sh", Args: []string{"-c", s.note.Start}, Envs: values})
		start.ID, start.Tag = "template-start", "start_cmd"
		if _, err := c.godel.Start(c.ctx, s.ID, start); err != nil {
			return err
		}
	}
	if s.note.Ready == "" {
		return nil
	}
	ready := runner.command(s, e2bwire.ProcessConfig{Cmd: "/bin/sh", Args: []string{"-c", `until /bin/sh -c "$0"; do sleep 0.1; done`, s.note.Ready}, Envs: values})
	ready.Timeout = readyTimeout
	result, err := c.godel.Output(c.ctx, s.ID, ready)
	if err != nil {
		return err
	}
	if result.Code != 0 {
		return api.Invalidf("templateID", "its ready command did not succeed within %s: %.500s", readyTimeout, result.Stderr)
	}
	return nil
}

var stopAtOnce = client.StopOptions{Grace: new(api.Duration)}

// discard stops a sandbox that no client will. If it cannot, the TTL does.
func (c *call) discard(id string) {
	_, _ = c.godel.Stop(context.WithoutCancel(c.ctx), id, stopAtOnce)
}

func (c *call) kill() error {
	_, err := c.godel.Stop(c.ctx, c.sandbox.ID, stopAtOnce)
	return c.done(err)
}
