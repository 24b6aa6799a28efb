package node

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

const recordVersion = 1

// draftPrefix marks a record whose first line is still being written.
const draftPrefix = ".draft-"

// record is what a restarted host needs to know of a sandbox. It is written just before the first
// command may run, so an instance without one holds no work.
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
	// CheckoutLayers and Image are as in a lineage. Layers are the fetched folders that it stands on.
	CheckoutLayers int      `json:"checkout_layers,omitempty"`
	Image          *image   `json:"image,omitempty"`
	Layers         []string `json:"layers,omitempty"`
	// Policy is set once it differs from the order's.
	Policy  *control.Policy `json:"policy,omitempty"`
	Secrets []givenSecret   `json:"secrets,omitempty"`
	// InheritedSecrets are those in the memory that it started from.
	InheritedSecrets []givenSecret `json:"inherited_secrets,omitempty"`
	// Imported is what a build's image added to the store.
	Imported api.Size `json:"imported,omitempty"`

	// JobExit is set when all of the job's output is in its log.
	JobExit *api.Exit `json:"job_exit,omitempty"`
	// Paused is what was last asked for. It is noted before a pause and after a resume.
	Paused *bool `json:"paused,omitempty"`
	// Capturing is set while a snapshot holds the commands still.
	Capturing *bool `json:"capturing,omitempty"`
	// Asleep is set while its memory is in a file that fits its disk.
	Asleep *bool `json:"asleep,omitempty"`
	// Unsaved is set while the instance is kept because its work could not be saved.
	Unsaved bool `json:"unsaved,omitempty"`
	// End is set when nothing in the instance is needed any more.
	End *control.EndReport `json:"end,omitempty"`
}

func (r record) isAsleep() bool { return r.Asleep != nil && *r.Asleep }

func (s *sandbox) snapshot() record {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.record
}

func (s *sandbox) recordPath() string {
	return filepath.Join(s.host.recordDir(), s.order.ID+"."+s.snapshot().Instance)
}

// beginRecord makes the record's file. It gets its name only with its first line, because the files of
// a sandbox whose record is empty could hold work, and would be kept for good.
func (s *sandbox) beginRecord(first record) error {
	line, err := s.remember(first)
	if err != nil {
		return err
	}
	folder, name := filepath.Split(s.recordPath())
	draft := filepath.Join(folder, draftPrefix+name)
	if err = os.WriteFile(draft, line, 0o600); err == nil {
		err = os.Rename(draft, s.recordPath())
	}
	if err != nil {
		_ = os.Remove(draft)
	}
	return err
}

// note lays change over the record, in memory even if the disk refuses it.
func (s *sandbox) note(change record) error {
	line, err := s.remember(change)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(s.recordPath(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(append([]byte("\n"), line...))
	return errors.Join(err, file.Close())
}

// remember lays change over the record in memory, and returns its line.
func (s *sandbox) remember(change record) ([]byte, error) {
	line, err := api.Marshal(change)
	if err != nil {
		return nil, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	// Copies of the record share what its pointers lead to, so those are replaced, not written through.
	if change.Paused != nil {
		s.record.Paused = nil
	}
	if change.Policy != nil {
		s.record.Policy = nil
	}
	if change.Capturing != nil {
		s.record.Capturing = nil
	}
	if change.Asleep != nil {
		s.record.Asleep = nil
	}
	return line, json.Unmarshal(line, &s.record)
}

// noteOrWarn is note for changes that a restarted host could work out again.
func (s *sandbox) noteOrWarn(change record) {
	if err := s.note(change); err != nil {
		s.logger().Warn("a sandbox's record was not updated", "error", err)
	}
}

func readRecord(path string) (record, error) {
	var stored record
	content, err := os.ReadFile(path)
	if err != nil {
		return stored, err
	}
	for line := range bytes.Lines(content) {
		if json.Valid(line) {
			err = errors.Join(err, json.Unmarshal(line, &stored))
		}
	}
	if err == nil && (stored.Version != recordVersion || stored.Order == nil || stored.Cause == nil) {
		err = fmt.Errorf("it is damaged, or has another format than %d", recordVersion)
	}
	return stored, err
}

// recover finds the sandboxes of an earlier run, and destroys the instances that belong to none.
func (h *host) recover(ctx context.Context) error {
	entries, err := os.ReadDir(h.recordDir())
	if err != nil {
		return err
	}
	claimed := map[string]bool{}
	for _, entry := range entries {
		path := filepath.Join(h.recordDir(), entry.Name())
		if strings.HasPrefix(entry.Name(), draftPrefix) {
			if err := os.Remove(path); err != nil {
				return err
			}
			continue
		}
		_, instance, _ := strings.Cut(entry.Name(), ".")
		claimed[instance] = true
		stored, err := readRecord(path)
		if err != nil {
			slog.Error("a sandbox's record cannot be read; its files stay until the record is removed", "record", path, "error", err)
			if err := h.driver.Kill(ctx, instance); err != nil {
				slog.Error("its instance was not stopped", "instance", instance, "error", err)
			}
			continue
		}
		adopted := newSandbox(h, *stored.Order, *stored.Cause)
		adopted.record = stored
		adopted.pauseOrdered.Store(adopted.isPaused())
		adopted.slumber.asleep = stored.isAsleep()
		adopted.held = adopted.slumber.asleep
		if other := h.sandboxes[stored.Order.ID]; other != nil {
			// The scheduler says which of the two is to go.
			if h.standbys[stored.Order.ID] = other; other.order.Generation < stored.Order.Generation {
				h.standbys[stored.Order.ID], adopted = adopted, other
			}
		}
		h.sandboxes[stored.Order.ID] = adopted
	}
	instances, err := h.driver.List(ctx)
	if err != nil {
		return err
	}
	for _, name := range instances {
		if !claimed[name] {
			h.destroy(ctx, name)
		}
	}
	return nil
}
