package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/confine/hosttool"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/internal/workspace/tarcopy"
	"godel.dev/godel/pkg/api"
)

const (
	// maxCopied bounds the paths that are kept out of the work, which are in the record and in git's arguments.
	// A new folder counts as one.
	maxCopied = 2000
	// maxKnownByContent is the size up to which a copied file is recognised under another name.
	maxKnownByContent = 1 << 20

	gitExcludes = ".git/info/exclude"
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

// copier copies through the guest, and notes what it puts in the workspace.
type copier struct {
	guest  *guestclient.Client
	format git.Format
	copied gitwork.Copied
	// uncommitted has the files that came with the caller's work tree, and so are there already.
	uncommitted map[string]bool
}

// copy makes inside a copy of source. As with cp, a file that is given a folder goes into it, as base.
func (c *copier) copy(ctx context.Context, source, base, inside string) error {
	info, err := os.Stat(source)
	if err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	existing, _ := c.guest.Stat(ctx, inside)
	if !info.IsDir() && (strings.HasSuffix(inside, "/") || existing.Kind == api.KindFolder || existing.TargetKind == api.KindFolder) {
		inside = path.Join(inside, base)
	}
	name, found := inWorkspace(inside)
	if !found {
		return c.write(ctx, source, path.Clean(inside), info)
	}
	// Git would know the files by another path than the one that is noted.
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		if parent, _ := c.guest.Stat(ctx, dir); parent.Kind == api.KindLink {
			return api.Errorf(api.CodeInvalid, "%s is a link in the workspace; give the place that it leads to as INSIDE", dir)
		}
	}
	existing, _ = c.guest.Stat(ctx, name)
	return c.merge(ctx, source, name, info, existing)
}

// merge puts source at name in the workspace, where there may be an existing entry. Of a folder that is
// there already it takes only what differs, so that the files which git tracks in it can still be worked on.
func (c *copier) merge(ctx context.Context, source, name string, info fs.FileInfo, existing api.Entry) error {
	if !info.IsDir() || existing.Kind != api.KindFolder || c.copied.Holds(name) {
		return c.replace(ctx, source, name, info, existing)
	}
	present := map[string]api.Entry{}
	if err := c.guest.List(ctx, name, 1, func(entry api.Entry) error {
		present[path.Base(entry.Path)] = entry
		return nil
	}); err != nil {
		return err
	}
	children, err := os.ReadDir(source)
	if err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	for _, child := range children {
		from, to := filepath.Join(source, child.Name()), path.Join(name, child.Name())
		info, err := child.Info()
		if err != nil || child.Name() == ".git" || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			continue
		}
		if c.uncommitted[to] || !c.isSame(ctx, from, to, info, present[child.Name()]) {
			if err := c.merge(ctx, from, to, info, present[child.Name()]); err != nil {
				return err
			}
		}
	}
	return nil
}

// isSame reports whether the workspace has a file or a link just as the host has it.
func (c *copier) isSame(ctx context.Context, source, name string, info fs.FileInfo, existing api.Entry) bool {
	if existing.Kind == api.KindLink {
		target, _ := os.Readlink(source)
		return target == existing.Target
	}
	if existing.Kind != api.KindFile || !info.Mode().IsRegular() || existing.Size != info.Size() {
		return false
	}
	file, err := os.Open(source)
	if err != nil {
		return false
	}
	defer file.Close()
	theirs := c.format.NewHash()
	return c.guest.ReadFile(ctx, name, theirs) == nil && fmt.Sprintf("%x", theirs.Sum(nil)) == c.format.Sum(file)
}

func (c *copier) replace(ctx context.Context, source, name string, info fs.FileInfo, existing api.Entry) error {
	if _, noted := c.copied[name]; noted || !c.copied.Holds(name) {
		if c.copied[name] = c.blobID(source, info); len(c.copied) > maxCopied {
			return api.Errorf(api.CodeTooLarge, "over %d copied files and folders lie among the workspace's own; name narrower paths", maxCopied)
		}
	}
	switch {
	case existing.Kind == api.KindFolder && !info.IsDir():
		return api.Errorf(api.CodeInvalid, "%s is a folder in the workspace, and a file cannot replace it", name)
	case existing.Kind == api.KindLink:
		if err := c.guest.Delete(ctx, name); err != nil {
			return err
		}
	}
	return c.write(ctx, source, name, info)
}

// blobID is "" for what is not a small file. An empty one is like too many others.
func (c *copier) blobID(source string, info fs.FileInfo) string {
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxKnownByContent {
		return ""
	}
	content, _ := os.ReadFile(source)
	return c.format.Sum(bytes.NewReader(append(fmt.Appendf(nil, "blob %d\x00", len(content)), content...)))
}

func (c *copier) write(ctx context.Context, source, inside string, info fs.FileInfo) error {
	top := path.Base(inside)
	if info.IsDir() {
		top = tarcopy.TopName(".")
	}
	archive, packing := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := tarcopy.PackAs(packing, source, top, nil)
		packed <- err
		packing.CloseWithError(err)
	}()
	err := errors.Join(c.guest.WriteTree(ctx, inside, archive), archive.Close())
	// A file that cannot be read is the caller's to mend, and no reason to try again.
	if unread := <-packed; unread != nil && !errors.Is(unread, io.ErrClosedPipe) {
		return api.Errorf(api.CodeInvalid, "%v", unread)
	}
	return err
}

// exclude has the agent's own git pass over the copies, so that its commits need not be rewritten.
func (c *copier) exclude(ctx context.Context) error {
	if gitDir, _ := c.guest.Stat(ctx, ".git"); gitDir.Kind != api.KindFolder {
		return ctx.Err()
	}
	patterns := &boundedBuffer{room: 16 << 20}
	if err := c.guest.ReadFile(ctx, gitExcludes, patterns); err != nil && !api.HasCode(err, api.CodeNotFound) {
		return err
	}
	text := patterns.text.String()
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")
	for _, name := range slices.Sorted(maps.Keys(c.copied)) {
		if line := "/" + literal.Replace(name) + "\n"; !strings.Contains("\n"+text, "\n"+line) {
			text += line
		}
	}
	return c.guest.WriteFile(ctx, gitExcludes, 0, strings.NewReader(text))
}
