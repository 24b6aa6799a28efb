package node

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

const recordVersion = 1

// draftPrefix, and an instance's name, is a file which says that the instance has a workspace but no
// work. It becomes the record.
const draftPrefix = ".draft-"

func draftPath(dir, instance string) string { return filepath.Join(dir, draftPrefix+instance) }

// record is what a restarted node needs to know of a sandbox. It is written just before the first
// command may run. It is not synced, since the log has what is needed to make it again.
//
// Its file is named <sandbox>.<instance> and has one JSON object a line, each laid over those
// before. Appending needs no rename, and a line that a crash cut short is ignored.
type record struct {
	Version  int                 `json:"version,omitempty"`
	Order    *control.StartOrder `json:"order,omitempty"`
	Cause    *api.Cause          `json:"cause,omitempty"`
	Instance string              `json:"instance,omitempty"`
	Key      []byte              `json:"key,omitempty"`
	Warm     bool                `json:"warm,omitempty"`
	Env      map[string]string   `json:"env,omitempty"`
	// Commit, Checkout and Store are the workspace's base, its key in the cache, and its objects.
	Commit   string `json:"commit,omitempty"`
	Checkout string `json:"checkout,omitempty"`
	Store    string `json:"store,omitempty"`
	// RemotePorts are those of the checkout's remotes on the host's loopback.
	RemotePorts []uint16 `json:"remote_ports,omitempty"`
	// Warnings are for the report of its start.
	Warnings []string `json:"warnings,omitempty"`
	// Uncommitted, CheckoutLayers and Image are as in a lineage. Layers are the fetched folders that it stands on.
	Uncommitted    bool     `json:"uncommitted,omitempty"`
	CheckoutLayers int      `json:"checkout_layers,omitempty"`
	Image          *image   `json:"image,omitempty"`
	Layers         []string `json:"layers,omitempty"`
	// Copied is as in a lineage.
	Copied map[string]string `json:"copied,omitempty"`
	// EnvironmentLayers is as in a lineage. Changed is for the environment that it builds.
	EnvironmentLayers int               `json:"environment_layers,omitempty"`
	Changed           map[string]string `json:"changed,omitempty"`
	// Policy is set once it differs from the order's.
	Policy  *control.Policy `json:"policy,omitempty"`
	Secrets []givenSecret   `json:"secrets,omitempty"`
	// InheritedSecrets are those in the memory that it started from.
	InheritedSecrets []givenSecret `json:"inherited_secrets,omitempty"`
	// Imported is what a build's image added to the store.
	Imported api.Size `json:"imported,omitempty"`

	// JobExit is set when all of the job's output is in its log.
	JobExit *api.Exit `json:"job_exit,omitempty"`
	// Paused is what was last asked for. It is recorded before a pause and after a resume.
	Paused *bool `json:"paused,omitempty"`
	// Capturing is set while the commands are frozen for a snapshot.
	Capturing *bool `json:"capturing,omitempty"`
	// Hibernated is set while its memory is in a file that fits its disk.
	Hibernated *bool `json:"asleep,omitempty"`
	// Stopping is set once the end of the guest is no loss, since the sandbox was to stop.
	Stopping bool `json:"stopping,omitempty"`
	// Unsaved is set while the instance is kept because its work could not be saved.
	Unsaved bool `json:"unsaved,omitempty"`
	// Saved is set when its files are in the store, and Stop is the order that they were saved for.
	Stop  *control.StopOrder `json:"stop,omitempty"`
	Saved *control.EndReport `json:"saved,omitempty"`
	// End is set when nothing in the instance is needed any more.
	End *control.EndReport `json:"end,omitempty"`
}

func (r record) isPaused() bool     { return r.Paused != nil && *r.Paused }
func (r record) isCapturing() bool  { return r.Capturing != nil && *r.Capturing }
func (r record) isHibernated() bool { return r.Hibernated != nil && *r.Hibernated }

func (r record) policy() control.Policy {
	if r.Policy != nil {
		return *r.Policy
	}
	return r.Order.Policy
}

// secretsInside are the sandbox's own, and those of the sandboxes whose memory it has.
func (r record) secretsInside() (all []givenSecret) {
	for _, secret := range slices.Concat(r.Secrets, r.InheritedSecrets) {
		same := func(other givenSecret) bool { return other.Name == secret.Name && other.Version == secret.Version }
		if secret.Delivery != api.AsPlaceholder && !slices.ContainsFunc(all, same) {
			all = append(all, secret)
		}
	}
	return all
}

// inWorkdir starts a command in its image's WORKDIR, unless it names a folder or there is a checkout.
func (r record) inWorkdir(command api.Exec) api.Exec {
	if r.Image != nil && r.Order.Request.Repo == "" {
		command.Workdir = cmp.Or(command.Workdir, r.Image.Workdir)
	}
	return command
}

// recordFile keeps a sandbox's record in memory and on disk.
type recordFile struct {
	spec *spec
	dir  string

	mutex   sync.Mutex
	current record
}

// get returns a copy, which is empty before create.
func (f *recordFile) get() record {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.current
}

func (f *recordFile) name() string { return f.spec.ID + "." + f.get().Instance }
func (f *recordFile) path() string { return filepath.Join(f.dir, f.name()) }

// create gives the file its name only with its first line.
func (f *recordFile) create(first record) error {
	line, err := f.apply(first)
	if err != nil {
		return err
	}
	draft := draftPath(f.dir, first.Instance)
	if err := os.WriteFile(draft, line, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, f.path())
}

// update lays change over the record, in memory even if the disk refuses it.
func (f *recordFile) update(change record) error {
	line, err := f.apply(change)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(f.path(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(append([]byte("\n"), line...))
	return errors.Join(err, file.Close())
}

// updateOrWarn is update for changes that a restarted node could work out again.
func (f *recordFile) updateOrWarn(change record) {
	if err := f.update(change); err != nil {
		f.spec.logger().Warn("a sandbox's record was not updated", "error", err)
	}
}

// apply lays change over the record in memory, and returns its line.
func (f *recordFile) apply(change record) ([]byte, error) {
	line, err := api.Marshal(change)
	if err != nil {
		return nil, err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return line, f.current.merge(line)
}

// merge lays a line over the record. What the line has of the fields that change is replaced and not
// decoded into: copies of the record share it, and a new policy must not keep rules of the old one.
func (r *record) merge(line []byte) error {
	next := *r
	next.Policy, next.Paused, next.Capturing, next.Hibernated = nil, nil, nil, nil
	if err := json.Unmarshal(line, &next); err != nil {
		return err
	}
	next.Policy, next.Paused = cmp.Or(next.Policy, r.Policy), cmp.Or(next.Paused, r.Paused)
	next.Capturing, next.Hibernated = cmp.Or(next.Capturing, r.Capturing), cmp.Or(next.Hibernated, r.Hibernated)
	*r = next
	return nil
}

func readRecord(path string) (record, error) {
	var stored record
	content, err := os.ReadFile(path)
	if err != nil {
		return stored, err
	}
	for line := range bytes.Lines(content) {
		if !json.Valid(line) {
			continue
		}
		if err := stored.merge(line); err != nil {
			return stored, err
		}
	}
	if stored.Version != recordVersion || stored.Order == nil || stored.Cause == nil {
		return stored, fmt.Errorf("it is damaged, or has another format than %d", recordVersion)
	}
	return stored, nil
}
