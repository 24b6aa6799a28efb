package api

import (
	"encoding/base64"
	"encoding/json"
	"time"
)

// Work is what an ended sandbox did to its repository. All of its files are in its Snapshot, and this
// is git's view of them.
type Work struct {
	// Changed is false when git finds the workspace as it started.
	Changed bool `json:"changed"`
	// Commit is the agent's HEAD, or a commit on top of it that holds the uncommitted changes.
	Commit string `json:"commit,omitempty"`
	// Pending says that git is still reading the files, which are saved. Until it has, Changed says
	// only that something was written to the workspace.
	Pending bool `json:"pending,omitempty"`
	// Error says why git could not read the files. Changed is then true, and each pull tries again.
	Error string `json:"error,omitempty"`
	Omissions
	// KeptUntil is absent while the work is kept until it is pulled or discarded.
	KeptUntil time.Time `json:"kept_until,omitzero"`
	// Removed says that it has expired or was discarded, and the sandbox's files with it.
	Removed bool `json:"removed,omitempty"`
	// Bytes is the size of the bundle and the patch, whose checksums follow.
	Bytes        int64  `json:"bytes,omitempty"`
	BundleSHA256 string `json:"bundle_sha256,omitempty"`
	PatchSHA256  string `json:"patch_sha256,omitempty"`
	// Pushed says that the source has the branch; PushError says why it does not.
	Pushed    bool   `json:"pushed,omitempty"`
	PushError string `json:"push_error,omitempty"`
	// HoldsBranch says that only sandboxes' pushes had made and moved the branch, so that a later attempt may take it.
	HoldsBranch bool `json:"holds_branch,omitempty"`
}

// IsWorthKeeping reports whether there may be changes that a pull brings or names. w may be nil.
func (w *Work) IsWorthKeeping() bool {
	return w != nil && (w.Pending || w.Changed || len(w.LeftOut) > 0)
}

// MaxOmissions bounds each list of Omissions.
const MaxOmissions = 20

// Omissions are what a bundle or a patch does not show of a workspace. Each can be copied out.
type Omissions struct {
	// LeftOut are changes that git cannot take, and MoreLeftOut counts those that do not fit the list.
	LeftOut     []LeftOut `json:"left_out,omitempty"`
	MoreLeftOut int       `json:"more_left_out,omitempty"`
	// Ignored are some of the new files and folders that match an ignore rule.
	Ignored []string `json:"ignored,omitempty"`
	// Mixed are files in which the agent's changes cannot be told from the user's uncommitted ones.
	// The bundle has both, and is not pushed.
	Mixed []string `json:"mixed,omitempty"`
	// WorkTrees are linked ones whose changes are in the bundle, but not in the patch.
	WorkTrees []string `json:"work_trees,omitempty"`
}

// LeftOut is a path, which is relative to the workspace unless it lies elsewhere, and the reason.
type LeftOut struct {
	Path string `json:"path"`
	Why  string `json:"why"`
}

// OmissionsHeader has the Omissions of a bundle or a patch, as JSON in base64.
const OmissionsHeader = "Godel-Omissions"

// Encode returns the value of OmissionsHeader.
func (o Omissions) Encode() string {
	encoded, _ := json.Marshal(o)
	return base64.StdEncoding.EncodeToString(encoded)
}

// DecodeOmissions returns none for a header that is absent or cannot be read.
func DecodeOmissions(header string) (omissions Omissions) {
	encoded, _ := base64.StdEncoding.DecodeString(header)
	_ = json.Unmarshal(encoded, &omissions)
	return omissions
}

// Unpulled reports whether the sandbox has ended with work that is kept until it is pulled or discarded.
func (s *Sandbox) Unpulled() bool { return s.Work.IsWorthKeeping() && s.Work.KeptUntil.IsZero() }

// Unsaved reports whether the node still has the only copy of an ended sandbox's files.
func (s *Sandbox) Unsaved() bool { return s.Reason == ReasonSaveFailed && s.Work == nil }

// Finished reports whether the sandbox has ended and git has read its work.
func (s *Sandbox) Finished() bool { return s.State.Ended() && (s.Work == nil || !s.Work.Pending) }

// Succeeded reports whether the sandbox has ended without a fault, and if it is a job with exit code 0.
func (s *Sandbox) Succeeded() bool {
	return s.State == Stopped && (s.JobResult == nil || (s.ExitCode == 0 && s.Reason == ReasonFinished))
}
