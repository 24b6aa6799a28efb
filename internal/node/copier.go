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
	"time"

	"golang.org/x/sync/errgroup"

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
		return c.write(ctx, source, path.Clean(inside), info, time.Time{})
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
	// Most files are usually the same, and each takes a round trip to tell.
	differing := make([]fs.FileInfo, len(children))
	var comparing errgroup.Group
	comparing.SetLimit(16)
	for index, child := range children {
		info, err := child.Info()
		if err != nil || child.Name() == ".git" || info.Mode().Type()&^(fs.ModeDir|fs.ModeSymlink) != 0 {
			continue
		}
		comparing.Go(func() error {
			if to := path.Join(name, child.Name()); c.uncommitted[to] || !c.isSame(ctx, filepath.Join(source, child.Name()), to, info, present[child.Name()]) {
				differing[index] = info
			}
			return ctx.Err()
		})
	}
	if err := comparing.Wait(); err != nil {
		return err
	}
	for _, info := range slices.DeleteFunc(differing, func(info fs.FileInfo) bool { return info == nil }) {
		if err := c.merge(ctx, filepath.Join(source, info.Name()), path.Join(name, info.Name()), info, present[info.Name()]); err != nil {
			return err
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
	if existing.Kind == api.KindFile {
		// What was built from the file that this replaces must not pass for current.
		return c.write(ctx, source, name, info, time.Now())
	}
	return c.write(ctx, source, name, info, time.Time{})
}

// blobID is "" for what is not a small file. An empty one is like too many others.
func (c *copier) blobID(source string, info fs.FileInfo) string {
	if !info.Mode().IsRegular() || info.Size() == 0 || info.Size() > maxKnownByContent {
		return ""
	}
	content, _ := os.ReadFile(source)
	return c.format.Sum(bytes.NewReader(append(fmt.Appendf(nil, "blob %d\x00", len(content)), content...)))
}

func (c *copier) write(ctx context.Context, source, inside string, info fs.FileInfo, modified time.Time) error {
	top := path.Base(inside)
	if info.IsDir() {
		top = tarcopy.TopName(".")
	}
	archive, packing := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := tarcopy.PackAs(packing, source, top, nil, modified)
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
