package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

// noteKey names the note of a sandbox or a template that was made through this API.
const noteKey = "e2b.v1"

// note is what E2B knows of a sandbox and Godel does not.
type note struct {
	// Template is as the client named it.
	Template string            `json:"template"`
	Metadata map[string]string `json:"metadata,omitempty"`
	// Timeout is what it gets when traffic resumes it.
	Timeout    api.Duration `json:"timeout"`
	AutoResume bool         `json:"auto_resume,omitempty"`
	// ColdPause drops the processes of one that its timeout has paused.
	ColdPause bool   `json:"cold_pause,omitempty"`
	Private   bool   `json:"private,omitempty"`
	MaskHost  string `json:"mask_host,omitempty"`
	// Trusts says that it started with headers, and so trusts its node's certificate authority.
	Trusts bool `json:"trusts,omitempty"`
	// Identity has those of its own variables that take the place of a user's.
	Identity map[string]string `json:"identity,omitempty"`
	templateDefaults
}

// templateDefaults are what a template gives its sandboxes. They are stored in its note.
type templateDefaults struct {
	User    string `json:"user,omitempty"`
	Workdir string `json:"workdir,omitempty"`
	// Start and Ready are shell commands.
	Start string `json:"start,omitempty"`
	Ready string `json:"ready,omitempty"`
	// Values are the variables that those two need, encrypted.
	Values map[string]string `json:"values,omitempty"`
}

func notes(value any) map[string]string {
	encoded, _ := json.Marshal(value)
	return map[string]string{noteKey: string(encoded)}
}

// sandbox is any of the team's, however it was made.
type sandbox struct {
	api.Sandbox
	note note
	// ours says that it has a note.
	ours bool
	// publicID is what the caller knows it as.
	publicID string
}

func (c *call) noted(native api.Sandbox) sandbox {
	found := sandbox{Sandbox: native}
	found.ours = json.Unmarshal([]byte(native.Notes[noteKey]), &found.note) == nil
	found.publicID = c.publicIDOf(&found)
	return found
}

// state is "" for one that E2B would not know of.
func (s *sandbox) state() string {
	switch {
	case s.IsJob() || s.Notes[helperNote] != "":
	case s.State == api.Paused && s.Reason != api.ReasonIdle:
		return e2bwire.Paused
	case s.State == api.Running, s.State == api.Paused, s.Generation > 1 && (s.State == api.Queued || s.State == api.Starting):
		return e2bwire.Running
	}
	return ""
}

func (s *sandbox) template() string {
	name, _, _ := strings.Cut(cmp.Or(s.note.Template, s.Template, baseTemplate), ":")
	return name
}

func (c *call) find(id string) error {
	native, err := c.godel.Get(c.ctx, cmp.Or(id, "-"))
	if c.sandbox = c.noted(native); api.HasCode(err, api.CodeNotFound) || (err == nil && c.sandbox.state() == "") {
		return api.Errorf(api.CodeNotRunning, "the sandbox does not exist, or has ended")
	}
	return err
}

// about finds the path's sandbox first.
func about(serve func(*call) error) func(*call) error {
	return func(c *call) error {
		if err := c.find(nativeID(c.r.PathValue("sandbox"))); err != nil {
			return err
		}
		return serve(c)
	}
}

func wireSandbox(s *sandbox) e2bwire.Sandbox {
	return e2bwire.Sandbox{SandboxID: s.publicID, TemplateID: s.template(), Alias: s.template(), ClientID: s.Node, EnvdVersion: envdVersion}
}

func (c *call) access(s *sandbox) e2bwire.Sandbox {
	access := wireSandbox(s)
	access.AccessToken, access.Domain = c.mint(forEnvd, s.ID, c.caller.Token), c.Domain
	if s.note.Private && c.caller.Role != api.RoleViewer {
		access.TrafficToken = c.mint(forTraffic, s.ID, c.caller.Token)
	}
	return access
}

func cores(cpu api.CPU) int { return int((cpu + api.Core - 1) / api.Core) }

// never is the end of a sandbox that has no TTL.
var never = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)

func describe(s *sandbox) e2bwire.Detail {
	detail := e2bwire.Detail{
		Sandbox: wireSandbox(s), StartedAt: s.CreatedAt, EndAt: cmp.Or(s.ExpiresAt, never), State: s.state(), Metadata: s.Labels,
		CPUCount: cores(s.Resources.CPU), MemoryMB: int(s.Resources.Memory / api.MiB), DiskSizeMB: int(s.Resources.Disk / api.MiB),
	}
	if s.ours {
		detail.Metadata = s.note.Metadata
	}
	for _, entry := range s.Volumes {
		name, inside, _ := api.SplitVolume(entry)
		detail.VolumeMounts = append(detail.VolumeMounts, e2bwire.VolumeMount{Name: name, Path: inside})
	}
	return detail
}

func (c *call) get() error {
	s := &c.sandbox
	detail := describe(s)
	egress, internet := egressOf(&s.Sandbox)
	detail.Sandbox, detail.Internet = c.access(s), &internet
	detail.Network = &e2bwire.Network{Egress: egress, AllowPublicTraffic: new(s.hasPublicPorts()), MaskRequestHost: s.note.MaskHost}
	if detail.Lifecycle = (&e2bwire.Lifecycle{OnTimeout: "kill", AutoResume: s.note.AutoResume}); s.OnExpiry == api.ExpiryPauses {
		detail.Lifecycle.OnTimeout = "pause"
	}
	return c.reply(http.StatusOK, detail)
}
