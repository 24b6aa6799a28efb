package node

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"godel.dev/godel/internal/node/gitcache"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

// environment describes a template whose set-up ran in a checkout. Its workspace is one layer with what the set-up
// added, which lies under the checkout of each of its sandboxes.
type environment struct {
	Commit string `json:"commit,omitempty"`
	// Changed has a stamp for each file that the caller had changed since Commit, and "" for one that the set-up has.
	Changed map[string]string `json:"changed,omitempty"`
	Built   time.Time         `json:"built"`
	// Exclude makes git ignore the layer's files, which are no sandbox's work.
	Exclude string `json:"exclude,omitempty"`
}

func (s *spec) buildsEnvironment() bool { return s.Provision.Recipe != nil && s.Request.Repo != "" }

// keepEnvironment cuts the snapshot that a build has just ended with down to an environment.
func (s *snapshotter) keepEnvironment(ctx context.Context, snapshot string, stored record) error {
	built, err := s.storage.openOrigin(ctx, s.spec.Team, snapshot)
	if err != nil {
		return err
	}
	return s.storage.snapshots.KeepAdditions(ctx, s.spec.Team, snapshot, snapstore.Additions{
		Below: stored.EnvironmentLayers, Layers: stored.CheckoutLayers, Foreign: slices.Concat(slices.Collect(maps.Keys(stored.Changed)), slices.Collect(maps.Keys(stored.Copied))),
		Notes: func(added []string, dropped map[string]time.Time) map[string]string {
			changed := map[string]string{}
			maps.Copy(changed, stored.Changed)
			for name, modified := range dropped {
				// Unless this is the caller's file as it came, the set-up has rewritten it.
				if !strings.HasSuffix(changed[name], fmt.Sprint(" ", modified.UnixNano())) {
					changed[name] = ""
				}
			}
			return lineage{Image: built.Image, Environment: &environment{stored.Commit, changed, time.Now(), excludePatterns(added)}}.notes()
		},
	})
}

// excludePatterns makes git ignore exactly these paths.
func excludePatterns(paths []string) string {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")
	var patterns strings.Builder
	for _, name := range paths {
		patterns.WriteString("/" + literal.Replace(name) + "\n")
	}
	return patterns.String()
}

// checkoutOver is a checkout with an environment's layers under its own.
type checkoutOver struct {
	*gitcache.Checkout
	under []string
}

func (c checkoutOver) Layers(ctx context.Context) ([]string, error) {
	layers, err := c.Checkout.Layers(ctx)
	return slices.Concat(layers, c.under), err
}

// layEnvironment puts the template's environment under a checkout.
func (s *starter) layEnvironment(ctx context.Context, checkout *gitcache.Checkout) {
	built, under := s.environment, s.environmentLayers
	s.workspace.Checkout, s.draft.EnvironmentLayers = checkoutOver{checkout.Excluding(built.Exclude), under}, len(under)
	if built.Commit == checkout.Commit() && len(built.Changed) == 0 {
		return
	}
	s.backdated = sync.OnceValues(func() (map[string][]string, error) {
		return checkout.Backdated(ctx, filepath.Join(under[0], snapstore.CheckoutIndex), built.Changed, built.Built)
	})
	s.node.goroutines.Go(func() { _, _ = s.backdated() })
}

// renewBackdated makes each of the checkout's files that differs from the one that the set-up saw newer than all that
// the set-up made, as `git checkout` would. Otherwise make, Cargo and Python would take the set-up's output for this file's.
func (s *starter) renewBackdated(ctx context.Context, guest *guestclient.Client) error {
	if s.backdated == nil {
		return nil
	}
	byLayer, err := s.backdated()
	if err != nil {
		return err
	}
	for layer, names := range byLayer {
		now := time.Now()
		s.noteWritten(names)
		if err := copyFiles(ctx, guest, layer, names, api.Workspace, now); err != nil {
			return fmt.Errorf("renewing the files that differ from those of the environment's build: %w", err)
		}
	}
	return nil
}

// backdatedChanges returns those of the caller's changes that need the same.
func (s *starter) backdatedChanges(changes gitcache.Changes) (names []string) {
	if s.environment == nil {
		return nil
	}
	for _, name := range changes.Changed {
		info, err := os.Lstat(filepath.Join(changes.Root, name))
		if err == nil && info.Mode().IsRegular() && !info.ModTime().After(s.environment.Built) && gitwork.StampOf(info) != s.environment.Changed[name] {
			names = append(names, name)
		}
	}
	return names
}

// stampChanges is for environment.Changed.
func stampChanges(changes gitcache.Changes) map[string]string {
	stamps := map[string]string{}
	for _, name := range slices.Concat(changes.Changed, changes.Deleted) {
		stamps[name] = ""
		if info, err := os.Lstat(filepath.Join(changes.Root, name)); err == nil {
			stamps[name] = gitwork.StampOf(info)
		}
	}
	return stamps
}

// recentEnvironments keeps the files of the last few on the node for days, where other layers go after an hour. So
// the first job of the morning starts as quickly as any.
type recentEnvironments struct {
	mutex sync.Mutex
	// uses has the latest last.
	uses []environmentUse
}

type environmentUse struct {
	snapshot string
	layers   []string
	at       time.Time
}

func (r *recentEnvironments) add(snapshot string, layers []string) {
	const kept = 8
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.uses = slices.DeleteFunc(r.uses, func(use environmentUse) bool { return use.snapshot == snapshot })
	r.uses = append(r.uses[max(len(r.uses)-kept+1, 0):], environmentUse{snapshot, layers, time.Now()})
}

func (r *recentEnvironments) layers() (layers []string) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	for _, use := range r.uses {
		if time.Since(use.at) < api.Retention {
			layers = append(layers, use.layers...)
		}
	}
	return layers
}
