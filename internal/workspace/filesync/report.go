package filesync

// Report is what one round did. Paths are relative to the folders.
type Report struct {
	// Sent and Received were made or changed in the sandbox and locally.
	Sent     []string `json:"sent,omitempty"`
	Received []string `json:"received,omitempty"`
	// Bytes is the size of the contents that moved, both ways.
	Bytes            int64      `json:"bytes"`
	DeletedLocally   []string   `json:"deleted_locally,omitempty"`
	DeletedInSandbox []string   `json:"deleted_in_sandbox,omitempty"`
	Conflicts        []Conflict `json:"conflicts,omitempty"`
	// Problems are the paths that are left as they were, and may differ.
	Problems []Problem `json:"problems,omitempty"`
	// Withheld are local paths that stay ignored although the sandbox took away the rule for them.
	Withheld []string `json:"withheld,omitempty"`
	// Trash has the local files that were deleted or overwritten.
	Trash []Trash `json:"trash,omitempty"`
}

// Trash is a local folder that has the old version of each of Paths, for TrashDays.
type Trash struct {
	Dir   string   `json:"dir"`
	Paths []string `json:"paths"`
}

// Conflict is a path that both sides changed. Both sides get both versions.
type Conflict struct {
	Path string `json:"path"`
	// Copy has the version that lost the name, which is the local one if Local is set.
	Copy  string `json:"copy"`
	Local bool   `json:"local"`
}

// Problem is why a path was not synced.
type Problem struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// Changed reports whether the round changed either side.
func (r *Report) Changed() bool {
	return len(r.Sent)+len(r.Received)+len(r.DeletedLocally)+len(r.DeletedInSandbox)+len(r.Conflicts) > 0
}

func (r *Report) note(side int, c change, o outcome) {
	if o.aside != "" {
		r.Conflicts = append(r.Conflicts, Conflict{c.path, childOf(parentOf(c.path), o.aside), side == local})
	}
	made, deleted := &r.Received, &r.DeletedLocally
	if side == remote {
		made, deleted = &r.Sent, &r.DeletedInSandbox
	}
	switch {
	case o.status != done:
		r.Problems = append(r.Problems, Problem{c.path, o.problem})
	case c.verb == remove:
		*deleted = append(*deleted, c.path)
	case c.verb != moveAside:
		*made = append(*made, c.path)
	}
}
