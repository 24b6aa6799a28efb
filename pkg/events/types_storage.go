package events

import (
	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// Requests about snapshots, templates and volumes.
var (
	SnapshotRequest       = define[api.NewSnapshot](eventwire.KindRequest, "snapshot")
	ForkRequest           = define[api.Fork](eventwire.KindRequest, "fork")
	RetryRequest          = define[api.Retry](eventwire.KindRequest, "retry")
	RestoreRequest        = define[api.Restore](eventwire.KindRequest, "restore")
	TemplateRequest       = define[api.NewTemplate](eventwire.KindRequest, "template")
	VolumeRequest         = define[api.NewVolume](eventwire.KindRequest, "volume")
	RemoveSnapshotRequest = define[api.Named](eventwire.KindRequest, "snapshot-rm")
	RemoveTemplateRequest = define[api.Named](eventwire.KindRequest, "template-rm")
	RemoveVolumeRequest   = define[api.Named](eventwire.KindRequest, "volume-rm")
)

// Facts about them. A snapshot's have its sandbox as their subject, and a template's its build.
var (
	SnapshotRequested = define[api.Snapshot](eventwire.KindFact, "snapshot.requested")
	SnapshotCreated   = define[api.Snapshot](eventwire.KindFact, "snapshot.created")
	SnapshotFailed    = define[api.Snapshot](eventwire.KindFact, "snapshot.failed")
	SnapshotRemoved   = define[api.Snapshot](eventwire.KindFact, "snapshot.removed")
	// SnapshotRepeated answers a repeat of a request that took a snapshot.
	SnapshotRepeated = define[api.Snapshot](eventwire.KindFact, "snapshot.repeated")

	TemplateRequested = define[api.Template](eventwire.KindFact, "template.requested")
	// TemplateUnchanged answers a request for what is built, or being built, already.
	TemplateUnchanged = define[api.Template](eventwire.KindFact, "template.unchanged")
	TemplateBuilt     = define[api.Template](eventwire.KindFact, "template.built")
	TemplateFailed    = define[api.Template](eventwire.KindFact, "template.failed")
	TemplateRemoved   = define[api.Template](eventwire.KindFact, "template.removed")
	BuildProgressed   = define[api.BuildProgress](eventwire.KindFact, "build.progressed")

	VolumeConfigured = define[api.Volume](eventwire.KindFact, "volume.configured")
	VolumeRemoved    = define[api.Volume](eventwire.KindFact, "volume.removed")
	StorageChanged   = define[api.Storage](eventwire.KindFact, "storage.changed")
)

// Provision is what a spawn's names for a template, a snapshot and volumes stood for at its admission.
type Provision struct {
	// Snapshot has the files to start with: a template's, or with the request's From all of them.
	Snapshot string `json:"snapshot,omitempty"`
	// OrFiles lets the sandbox start without the snapshot's memory, if that cannot run.
	OrFiles bool `json:"or_files,omitempty"`
	// NewBranch says that the workspace of From is to be put on the request's branch.
	NewBranch bool `json:"new_branch,omitempty"`
	// Image says that the sandbox's root is an image's.
	Image bool `json:"image,omitempty"`
	// Host says that it was asked for with the host grant.
	Host bool `json:"host,omitempty"`
	// Recipe makes the sandbox a template's build.
	Recipe  *api.Recipe `json:"recipe,omitempty"`
	Volumes []VolumeUse `json:"volumes,omitempty"`
}

// VolumeUse is one entry of a spawn's volumes.
type VolumeUse struct {
	ID       string   `json:"id"`
	Path     string   `json:"path"`
	ReadOnly bool     `json:"read_only,omitempty"`
	Size     api.Size `json:"size"`
}
