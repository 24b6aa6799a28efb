package node

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// lineage is what a snapshot says beside its files, in its manifest's note of that name.
type lineage struct {
	// Commit is what the workspace started from. Checkout is its key in a node's git cache, whose
	// CheckoutLayers layers are the lowest of the workspace's.
	Commit         string `json:"commit,omitempty"`
	Checkout       string `json:"checkout,omitempty"`
	CheckoutLayers int    `json:"checkout_layers,omitempty"`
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
	id    string
	trees map[string]*storedTree
	// memory is nil if it holds only files.
	memory      *memoryNote
	memoryTrees map[string]*storedTree
}

// storedTree is the Tree of a snapshot.
type storedTree struct {
	files  *snapstore.Node
	team   string
	layers []snapstore.LayerID
	// cached are the git cache's folders for the lowest layers, which so need not be fetched.
	cached []string
}

func (t *storedTree) Layers(ctx context.Context) ([]string, error) {
	fetched, err := t.files.Layers(ctx, t.team, t.layers[len(t.cached):])
	return slices.Concat(fetched, t.cached), err
}

func (t *storedTree) Write(ctx context.Context, dir, store string) error {
	return t.files.Write(ctx, t.team, t.layers, dir, store)
}

func (h *host) openOrigin(ctx context.Context, team, snapshot string) (origin, error) {
	opened := origin{id: snapshot, trees: map[string]*storedTree{}, memoryTrees: map[string]*storedTree{}}
	manifest, err := h.snapshots.Manifest(ctx, team, snapshot)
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
		trees[tree.Path] = &storedTree{files: h.files, team: team, layers: tree.Layers}
	}
	workspace, objects := opened.trees[api.Workspace], opened.trees[driver.StoreMount]
	if opened.Checkout == "" || workspace == nil || objects == nil || len(objects.layers) != 1 {
		return opened, nil
	}
	if layers, store, found := h.cache.Kept(opened.Checkout); found && len(layers) == opened.CheckoutLayers && len(layers) <= len(workspace.layers) {
		workspace.cached, objects.cached = layers, []string{store}
	}
	return opened, nil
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

// bareWorkspace is what the sandbox's request asks for, without any files.
func (s *sandbox) bareWorkspace() driver.Workspace {
	request := &s.order.Request
	workspace := driver.Workspace{Branch: request.Branch, GitConfig: gitIdentity(request), Mounts: request.Mount, Tools: request.Tool, User: request.User}
	for _, use := range s.order.Provision.Volumes {
		workspace.Volumes = append(workspace.Volumes, driver.VolumeMount(use))
	}
	return workspace
}

// furnish gives a workspace the files of the sandbox's snapshot, template or image, if it has one.
func (s *sandbox) furnish(ctx context.Context, workspace *driver.Workspace, stored *record) error {
	request, provision := &s.order.Request, &s.order.Provision
	if provision.Recipe != nil && provision.Image && provision.Snapshot == "" {
		var err error
		if stored.Imported, err = s.importImage(ctx); err != nil {
			return err
		}
	}
	if s.originID() == "" {
		return nil
	}
	from, err := s.host.openOrigin(ctx, s.order.Team, s.originID())
	if err != nil {
		return err
	}
	if stored.Image = from.Image; request.From != "" {
		stored.Commit, stored.Checkout, stored.CheckoutLayers = from.Commit, from.Checkout, from.CheckoutLayers
	} else if request.Repo != "" {
		delete(from.trees, api.Workspace)
	}
	if from.memory != nil && request.From != "" && !request.FilesOnly {
		if err := s.checkMemory(from); err == nil {
			s.memory, stored.InheritedSecrets = from.takeMemory(s.host, s.order.Team), from.memory.Secrets
		} else if !provision.OrFiles {
			return err
		}
	}
	workspace.Trees = map[string]driver.Tree{}
	for path, tree := range from.trees {
		workspace.Trees[path] = tree
	}
	if request.Isolation == api.IsolationNone {
		// The workspace is a copy, and only git's objects are used where they are.
		delete(from.trees, api.Workspace)
		stored.CheckoutLayers = 0
	} else if request.From != "" && from.trees[driver.HomePath] != nil {
		workspace.GitConfig = ""
	}
	stored.Layers, err = from.fetch(ctx)
	return err
}

// originID names the manifest with the files that the sandbox starts with, or is "".
func (s *sandbox) originID() string {
	if provision := &s.order.Provision; provision.Recipe == nil || !provision.Image || provision.Snapshot != "" {
		return provision.Snapshot
	}
	return s.order.ID
}

// refetch brings back the layers that a restart of the host has dropped from the node's cache.
func (s *sandbox) refetch(ctx context.Context) error {
	if !slices.ContainsFunc(s.snapshot().Layers, isMissing) {
		return nil
	}
	from, err := s.host.openOrigin(ctx, s.order.Team, s.originID())
	if err != nil {
		return err
	}
	for _, tree := range from.trees {
		tree.cached = nil
	}
	_, err = from.fetch(ctx)
	return err
}
