package node

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"godel.dev/godel/internal/node/ociimage"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/store/snapstore"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// importImage stores a build's image under the sandbox's id, and returns how much that added.
func (s *starter) importImage(ctx context.Context) (api.Size, error) {
	source := s.Provision.Recipe.Image
	if err := checkImagePath(source, s.Access); err != nil {
		return 0, err
	}
	opened, err := ociimage.Open(ctx, source, ociimage.Options{Dir: s.node.downloadDir(), Progress: progressFacts{s.spec, s.node.journal}})
	if err != nil {
		return 0, err
	}
	defer opened.Close()
	described := &image{
		Digest: opened.Digest, User: opened.User.UID, Group: opened.User.GID, Workdir: opened.WorkingDir, Env: opened.Env,
		Shell: opened.Shell, OnBuild: opened.OnBuild, Architecture: runtime.GOARCH, RemoteUser: opened.RemoteUser,
	}
	if _, isLocal := api.ImagePath(source); !isLocal && source != api.ScratchImage {
		if reference, err := name.ParseReference(source); err == nil {
			described.Reference = reference.Context().Digest(opened.Digest).String()
		}
	}
	archives := snapstore.Image{Layers: opened.Layers(), User: described.User, Group: described.Group}
	summary, err := s.node.storage.layers.Import(ctx, s.Team, s.ID, archives, lineage{Image: described}.notes(), s.Room)
	return summary.Added, withRemedy(err)
}

// configure gives the snapshot that a build has just ended with the image's settings from its recipe.
func (s *snapshotter) configure(ctx context.Context, order control.Capture, own lineage) error {
	recipe := s.spec.Provision.Recipe
	if recipe == nil || recipe.Config == nil || own.Image == nil {
		return nil
	}
	files, err := s.storage.snapshots.Files(ctx, s.spec.Team, order.Snapshot)
	if err != nil {
		return err
	}
	user, err := ociimage.ResolveUser(recipe.Config.User, func(name string) (string, error) {
		table := &boundedBuffer{room: int(16 * api.MiB)}
		if err := files.ReadFile(ctx, name, table); err != nil && !api.HasCode(err, api.CodeNotFound) {
			return "", err
		}
		return table.text.String(), nil
	})
	if err != nil {
		return api.Invalidf("config", "%v", err)
	}
	before, after := *own.Image, *own.Image
	after.User, after.Group, after.Env, after.Workdir = user.UID, user.GID, recipe.Config.Env, recipe.Config.Workdir
	own.Image = &after
	return s.storage.snapshots.ChangeUser(ctx, s.spec.Team, order.Snapshot,
		snapstore.Account{User: before.User, Group: before.Group}, snapstore.Account{User: after.User, Group: after.Group}, own.notes())
}

// checkImagePath judges an image on the host again, now that its links can be resolved.
func checkImagePath(source string, access *api.RepoAccess) error {
	local, isLocal := api.ImagePath(source)
	if !isLocal || access == nil {
		return nil
	}
	resolved := api.RepoAccess{}
	for _, root := range access.Roots {
		if root, err := filepath.EvalSymlinks(root); err == nil {
			resolved.Roots = append(resolved.Roots, root)
		}
	}
	// Any colon may be the one before a tag.
	for end := range len(local) + 1 {
		if end < len(local) && local[end] != ':' {
			continue
		}
		if path, err := filepath.EvalSymlinks(local[:end]); err == nil && resolved.CheckImage(path) != nil {
			return api.FieldErrorf(api.CodeForbidden, "image", "%.200s leads out of the team's repo_roots", local)
		}
	}
	return nil
}

// progressFacts makes a fact of each line.
type progressFacts struct {
	spec    *spec
	journal journal
}

func (p progressFacts) Write(lines []byte) (int, error) {
	for line := range strings.Lines(string(lines)) {
		p.journal.addFact(events.BuildProgressed.New(p.spec.factMeta(), api.BuildProgress{Message: fmt.Sprintf("%.500s", strings.TrimSpace(line))}))
	}
	return len(lines), nil
}
