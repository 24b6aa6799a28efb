package catalog

import "godel.dev/godel/pkg/api"

// freeOutput is the most output that does not count as storage. Counting it would have the scheduler
// remember every job for a week.
const freeOutput = 64 * api.KiB

// BlobBytes is what counts as storage of an ended sandbox's job output, bundle and patch.
func BlobBytes(sandbox *api.Sandbox) (bytes int64) {
	work := sandbox.Work
	if !sandbox.State.Ended() || (work != nil && work.Removed) {
		return 0
	}
	if result := sandbox.JobResult; result != nil && result.Output.StdoutBytes+result.Output.StderrBytes > int64(freeOutput) {
		bytes = result.Output.StdoutBytes + result.Output.StderrBytes
	}
	if work.IsWorthKeeping() {
		bytes += work.Bytes
	}
	return bytes
}

// CountBlobs brings the team's storage up to the latest fact about a sandbox.
func (c *Catalog) CountBlobs(sandbox *api.Sandbox) {
	bytes, before := BlobBytes(sandbox), c.Of(sandbox.Team).Blobs[sandbox.ID]
	if bytes == before {
		return
	}
	team := c.ensure(sandbox.Team)
	if team.Blobs == nil {
		team.Blobs = map[string]int64{}
	}
	team.BlobBytes += bytes - before
	if team.Blobs[sandbox.ID] = bytes; bytes == 0 {
		delete(team.Blobs, sandbox.ID)
	}
}

// Stored is what the team has in the snapshot store and the blob store.
func (t TeamCatalog) Stored() api.Size { return api.Size(t.Storage.Bytes + t.BlobBytes) }
