package node

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

// copyIn brings the host's files and the home's settings that the request names.
func (s *starter) copyIn(ctx context.Context, guest *guestclient.Client) error {
	if len(s.Request.Copy) > 0 {
		if err := s.copyHostFiles(ctx, guest); err != nil {
			return err
		}
	}
	return s.writeHomeFiles(ctx, guest)
}

func (s *starter) copyHostFiles(ctx context.Context, guest *guestclient.Client) error {
	c := copier{guest: guest, format: git.FormatOf(s.draft.Commit), copied: gitwork.Copied{}, uncommitted: map[string]bool{}}
	maps.Copy(c.copied, s.draft.Copied)
	if s.changes != nil {
		changes, _ := s.changes()
		for _, name := range changes.Changed {
			c.uncommitted[name] = true
		}
	}
	config := &s.node.Config
	state := append([]string{config.Dir, config.BlobDir, config.Keyring}, config.Private...)
	for _, entry := range s.Request.Copy {
		host, inside := splitCopy(entry, s.Request.Repo)
		source, err := hosttool.ResolveOutside("copy", host, state)
		if err != nil {
			return err
		}
		if inside == "~" || strings.HasPrefix(inside, "~/") {
			home, err := s.home(ctx)
			if err != nil {
				return err
			}
			inside = home + inside[1:]
		}
		if _, found := inWorkspace(inside); !found && !s.isConfined() {
			return api.Invalidf("copy", "at isolation none %s is on the host itself; name a place in %s", inside, api.Workspace)
		}
		if err := c.copy(ctx, source, path.Base(host), inside); err != nil {
			return aboutField("copy", host, err)
		}
	}
	s.draft.Copied = c.copied
	return c.exclude(ctx)
}

// aboutField keeps the code of a guest's error, by which a start is retried or not.
func aboutField(field, name string, err error) error {
	if known, ok := errors.AsType[*api.Error](err); ok {
		return api.FieldErrorf(known.Code, field, "%s: %s", name, known.Message)
	}
	return fmt.Errorf("%s: %s: %w", field, name, err)
}

// splitCopy fills in a missing INSIDE with the path's place in the repository, or else its name.
func splitCopy(entry, repo string) (host, inside string) {
	host, inside, _ = strings.Cut(entry, ":")
	if host = path.Clean(host); inside != "" {
		return host, inside
	}
	if place, err := filepath.Rel(repo, host); err == nil && filepath.IsLocal(place) {
		return host, "./" + place
	}
	return host, "./" + path.Base(host)
}

// inWorkspace returns the way from the workspace to a path in the sandbox, if that lies in it.
func inWorkspace(inside string) (name string, found bool) {
	if !path.IsAbs(inside) {
		inside = path.Join(api.Workspace, inside)
	}
	name, err := filepath.Rel(api.Workspace, inside)
	return name, err == nil && filepath.IsLocal(name)
}

// requestedCopies are the places that a request's copies go to, for a sandbox whose record is lost.
func requestedCopies(request *api.Spawn, inherited gitwork.Copied) gitwork.Copied {
	copied := gitwork.Copied{}
	for _, entry := range request.Copy {
		host, inside := splitCopy(entry, request.Repo)
		name, found := inWorkspace(inside)
		if info, err := os.Stat(host); err == nil && !info.IsDir() && (name == "." || strings.HasSuffix(inside, "/")) {
			name = path.Join(name, path.Base(host))
		}
		if found {
			copied[name] = ""
		}
	}
	maps.Copy(copied, inherited)
	return copied
}
