package node

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"godel.dev/godel/internal/service/eventlog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/events"
)

// spec is what the scheduler asked for when it started a sandbox. It never changes.
type spec struct {
	control.StartOrder
	cause api.Cause
	// opener gives the values that the order only refers to. They stay out of the record.
	opener eventlog.Opener
}

// jobCommand is the job with the whole of its command.
func (s *spec) jobCommand(ctx context.Context) (job api.Exec, err error) {
	job = s.Request.Job()
	job.Command, err = s.opener.Command(ctx, job.Command)
	return job, err
}

func (s *spec) isJob() bool      { return len(s.Request.Command) > 0 }
func (s *spec) isConfined() bool { return s.Request.Isolation != api.IsolationNone }

// importsImage reports whether the sandbox is a template's build that begins by fetching its image.
func (s *spec) importsImage() bool {
	return s.Provision.Recipe != nil && s.Provision.Image && s.Provision.Snapshot == ""
}

// onlyImports reports whether the sandbox is a build with nothing to run, for which an image needs no shell.
func (s *spec) onlyImports() bool {
	return s.Provision.Recipe != nil && len(s.Provision.Recipe.Setup)+len(s.Provision.Recipe.Command) == 0
}

// originID names the snapshot with the files that the sandbox starts with, or is "".
func (s *spec) originID() string {
	if s.importsImage() {
		return s.ID
	}
	return s.Provision.Snapshot
}

// keepsWork is false if nobody will pull from the sandbox. A build's files are its template's.
func (s *spec) keepsWork() bool { return !s.Request.Ephemeral && s.Provision.Recipe == nil }

// needsCompanion reports whether git may not be able to do its job in the sandbox itself. An image may have none.
func (s *spec) needsCompanion() bool { return s.Provision.Image || s.hasVolumeInWorkspace() }

// hasVolumeInWorkspace reports whether git, in the sandbox itself, would take a volume for the agent's work.
func (s *spec) hasVolumeInWorkspace() bool {
	return slices.ContainsFunc(s.Provision.Volumes, func(use events.VolumeUse) bool {
		return strings.HasPrefix(use.Path, api.Workspace+"/")
	})
}

// bareWorkspace is what the request asks for, without any files.
func (s *spec) bareWorkspace() driver.Workspace {
	request := &s.Request
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace
	workspace := driver.Workspace{
		Branch: request.Branch, Mounts: request.Mount, Tools: request.Tool, User: request.User, Host: s.Provision.Host,
		GitConfig: fmt.Sprintf("[user]\n\tname = \"%s\"\n\temail = \"%s\"\n",
			quote(cmp.Or(request.GitName, "Godel agent")), quote(cmp.Or(request.GitEmail, "agent@godel.invalid"))),
	}
	for _, use := range s.Provision.Volumes {
		workspace.Volumes = append(workspace.Volumes, driver.VolumeMount(use))
	}
	return workspace
}

// fileName is the sandbox's own, even while another of its generations is on the node.
func (s *spec) fileName() string { return fmt.Sprint(s.ID, "-", s.Generation) }

func (s *spec) logger() *slog.Logger {
	return slog.With("sandbox", s.ID, "trace_id", api.TraceID(s.cause.TraceParent))
}

func (s *spec) observationMeta() events.Meta {
	return events.Meta{ID: rand.Text(), Source: control.NodeSource(s.Node), Subject: s.ID, Time: time.Now(), Cause: s.cause}
}

// factMeta has the team, which is how a fact reaches the team's stream.
func (s *spec) factMeta() events.Meta {
	meta := s.observationMeta()
	meta.Team = s.Team
	return meta
}
