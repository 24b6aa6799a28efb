package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// lineage is what a snapshot says beside its files, in its manifest's note of that name.
type lineage struct {
	// Commit is what the workspace started from. Checkout is its key in a node's git cache, whose
	// CheckoutLayers layers are the lowest of the workspace's, but for the EnvironmentLayers of its template.
	Commit            string `json:"commit,omitempty"`
	Checkout          string `json:"checkout,omitempty"`
	CheckoutLayers    int    `json:"checkout_layers,omitempty"`
	EnvironmentLayers int    `json:"environment_layers,omitempty"`
	// Environment is set only in a template whose set-up ran in a checkout.
	Environment *environment `json:"environment,omitempty"`
	// Uncommitted says that the workspace began with the caller's changes, which are no part of the work.
	Uncommitted bool `json:"uncommitted,omitempty"`
	// Copied has the paths in the workspace that came with --copy, as gitwork.Copied does.
	Copied map[string]string `json:"copied,omitempty"`
	// Image is nil if the root is the host template's.
	Image *image `json:"image,omitempty"`
}

const lineageNote = "lineage.v1"

// image is how an image wants its commands run.
type image struct {
	Digest  string            `json:"digest"`
	User    int               `json:"user"`
	Group   int               `json:"group"`
	Env     map[string]string `json:"env,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	// Reference is where a registry has it, with the digest.
	Reference string `json:"reference,omitempty"`
	// Shell, OnBuild and Architecture are for a Dockerfile that builds on it.
	Shell        []string `json:"shell,omitempty"`
	OnBuild      []string `json:"on_build,omitempty"`
	Architecture string   `json:"architecture,omitempty"`
	// RemoteUser is whom the image wants a devcontainer's commands run as.
	RemoteUser string `json:"remote_user,omitempty"`
}

func (l lineage) notes() map[string]string {
	encoded, _ := json.Marshal(l)
	return map[string]string{lineageNote: string(encoded)}
}

func (l lineage) shape(isolation api.Isolation, resources api.Resources) driver.Shape {
	shape := driver.Shape{Isolation: isolation, Resources: resources}
	if l.Image != nil {
		shape.Image, shape.User, shape.Group = true, l.Image.User, l.Image.Group
	}
	return shape
}

// origin is a snapshot that a sandbox is to start from.
type origin struct {
	lineage
	storage  *storage
	team, id string
	trees    map[string]*storedTree
	// memory is nil if it holds only files.
	memory      *memoryNote
	memoryTrees map[string]*storedTree
}

// ownPaths are the trees that every sandbox has, whatever its root.
var ownPaths = []string{api.Workspace, driver.HomePath, driver.TempPath}

var _ driver.OwnedTree = (*storedTree)(nil)

// storedTree is the Tree of a snapshot.
type storedTree struct {
	cache *snapstore.Node
	team  string
	// at is what the paths of its folders end in.
	at     string
	layers []snapstore.LayerID
	// cached are the git cache's folders for as many layers, which so need not be fetched. under counts those below them.
	cached []string
	under  int
}

// uncached returns the layers that must be fetched.
func (t *storedTree) uncached() []snapstore.LayerID {
	return slices.Concat(t.layers[:t.under], t.layers[t.under+len(t.cached):])
}

func (t *storedTree) Layers(ctx context.Context) ([]string, error) {
	fetched, err := t.cache.Layers(ctx, t.team, t.at, t.uncached())
	if err != nil {
		return nil, err
	}
	return slices.Insert(fetched, len(fetched)-t.under, t.cached...), nil
}

func (t *storedTree) Owners(ctx context.Context) (map[string]driver.Ownership, error) {
	return t.cache.Owners(ctx, t.team, t.at, t.uncached())
}

func (t *storedTree) Write(ctx context.Context, dir, store string) error {
	return t.cache.Write(ctx, t.team, t.layers, dir, store)
}

func (s *storage) openOrigin(ctx context.Context, team, snapshot string) (origin, error) {
	opened := origin{storage: s, team: team, id: snapshot, trees: map[string]*storedTree{}, memoryTrees: map[string]*storedTree{}}
	manifest, err := s.snapshots.Manifest(ctx, team, snapshot)
	if err != nil {
		return opened, err
	}
	if err := json.Unmarshal([]byte(manifest.Notes[lineageNote]), &opened.lineage); err != nil {
		return opened, fmt.Errorf("snapshot %s has no note %s that can be read: %w", snapshot, lineageNote, err)
	}
	if note, holds := manifest.Notes[memoryNoteName]; holds {
		if err := json.Unmarshal([]byte(note), &opened.memory); err != nil {
			return opened, fmt.Errorf("the note %s of snapshot %s cannot be read: %w", memoryNoteName, snapshot, err)
		}
	}
	for _, tree := range manifest.Trees {
		trees := opened.trees
		if strings.HasPrefix(tree.Path, snapstore.MemoryTree) {
			trees = opened.memoryTrees
		}
		trees[tree.Path] = &storedTree{cache: s.layers, team: team, layers: tree.Layers}
		if slices.Contains(ownPaths, tree.Path) {
			trees[tree.Path].at = tree.Path
		}
	}
	workspace, objects := opened.trees[api.Workspace], opened.trees[driver.StoreMount]
	if opened.Checkout == "" || workspace == nil || objects == nil || len(objects.layers) != 1 {
		return opened, nil
	}
	if layers, store, found := s.repos.Kept(opened.Checkout); found && len(layers) == opened.CheckoutLayers && opened.EnvironmentLayers+len(layers) <= len(workspace.layers) {
		workspace.cached, workspace.under, objects.cached = layers, opened.EnvironmentLayers, []string{store}
	}
	return opened, nil
}

// placeHome has the home's layers made for where a sandbox has that folder.
func (o origin) placeHome(sandbox *spec) {
	if home := o.trees[driver.HomePath]; home != nil {
		home.at = sandbox.bareWorkspace().Home(o.Image != nil)
	}
}

// fetch brings the files to this node, checked, and returns their folders.
func (o origin) fetch(ctx context.Context) (folders []string, err error) {
	for _, tree := range o.trees {
		layers, err := tree.Layers(ctx)
		if err != nil {
			return nil, err
		}
		folders = append(folders, layers...)
	}
	return folders, nil
}

// refetch brings back the layers below a sandbox that a restart of the host has dropped from the node's cache.
func (s *storage) refetch(ctx context.Context, sandbox *spec, layers []string) error {
	if !slices.ContainsFunc(layers, isMissing) {
		return nil
	}
	from, err := s.openOrigin(ctx, sandbox.Team, sandbox.originID())
	if err != nil {
		return err
	}
	from.placeHome(sandbox)
	for _, tree := range from.trees {
		tree.cached = nil
	}
	if _, err = from.fetch(ctx); err != nil || !slices.ContainsFunc(layers, isMissing) {
		return err
	}
	// A sandbox that the first release started has its layers where they were not nested yet.
	for _, tree := range from.trees {
		tree.at = ""
	}
	_, err = from.fetch(ctx)
	return err
}

// checkSystem refuses changes to the default template's system folders on a backend that has another system.
func (o origin) checkSystem(on *backend, sandbox *spec) error {
	if _, opens := on.driver.(driver.SystemOpener); (opens && sandbox.isConfined()) || o.Image != nil {
		return nil
	}
	for path := range o.trees {
		if path == "/" || slices.Contains(driver.SystemPaths, path) {
			return api.FieldErrorf(api.CodeUnsupported, "backend", "snapshot %s has changes to the default template's system folders, which only a jail or a microVM can show", o.id)
		}
	}
	return nil
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
