package driver

import (
	"context"
	"net"

	"godel.dev/godel/pkg/api"
)

// Fixtures are the parts of a Workspace that some backends cannot add to an instance that exists.
// Bind gets them again.
type Fixtures struct {
	// Team is set only for a TeamKeeper.
	Team string
	// Root is the tree for "/", if the shape has an image. Its lowest layer is the image as it came.
	Root Tree
	// Image is that image's reference with its digest, or "" if it came from a file.
	Image string
	// Workdir is the image's.
	Workdir string
	// Build says that the sandbox runs a template's setup.
	Build   bool
	Volumes []VolumeMount
}

// TeamKeeper is a Driver that keeps each team's instances in a place of their own. It declares
// Description.Fixtures, and its warm pools are each one team's.
type TeamKeeper interface {
	// KeepTeam is called before each Create for the team, when its settings change, and now and then.
	KeepTeam(ctx context.Context, team api.Team) error
}

// Annex is a Driver whose instances have a second guest, which has git and sees the workspace
// without its volumes. It takes the place of a Companion.
type Annex interface {
	// DialAnnex connects to that guest, which answers to the instance's key.
	DialAnnex(ctx context.Context, name string) (net.Conn, error)
}

// MemoryHolder is a MemoryKeeper whose backend keeps the memory, so that the store has only a reference.
type MemoryHolder interface {
	// ForgetMemory deletes what SaveMemory made for a snapshot that is no more. It is no error if there is nothing.
	ForgetMemory(ctx context.Context, id string) error
}

// Meter is a Driver that knows better than its guests what they use.
type Meter interface {
	// Measure replaces the figures that the backend has its own of.
	Measure(ctx context.Context, name string, sample *api.Sample) error
}
