package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// collection is a path to copy out of each sandbox, and the local folder for the copies.
type collection struct{ path, dir string }

func parseCollections(specs []string) (collections []collection, err error) {
	taken := map[string]bool{}
	for _, spec := range specs {
		inside, dir, _ := strings.Cut(spec, ":")
		wanted := collection{path.Join(api.Workspace, inside), dir}
		if path.IsAbs(inside) {
			wanted.path = path.Clean(inside)
		}
		if inside == "" || dir == "" || wanted.path == "/" {
			return nil, fmt.Errorf("--collect: %.80q must be PATH:DIR, a file or folder in each sandbox and a folder here", spec)
		}
		if info, err := os.Stat(dir); err == nil && !info.IsDir() {
			return nil, fmt.Errorf("--collect: %s is not a folder", dir)
		}
		target := filepath.Join(dir, path.Base(wanted.path))
		if taken[target] {
			return nil, fmt.Errorf("--collect: two paths named %s would replace each other in %s; give each its own folder", path.Base(wanted.path), dir)
		}
		collections, taken[target] = append(collections, wanted), true
	}
	return collections, nil
}

func checkFolders(sandboxes []api.Sandbox, collections []collection) error {
	if len(collections) > 0 && !shortNamesDiffer(sandboxes) {
		return errors.New("--collect gives each index or name a folder, and several of these sandboxes have the same; select one batch at a time, by its label")
	}
	return nil
}

// collect copies what it can. It is no error that a sandbox which failed lacks a file.
func collect(ctx context.Context, server *client.Client, sandboxes []api.Sandbox, collections []collection) error {
	if err := checkFolders(sandboxes, collections); err != nil {
		return err
	}
	var faults []error
	for _, wanted := range collections {
		errs := make([]error, len(sandboxes))
		inParallel(sandboxes, func(index int, sandbox api.Sandbox) { errs[index] = wanted.copyFrom(ctx, server, sandbox) })
		copied := 0
		for index, err := range errs {
			if sandbox := sandboxes[index]; err == nil {
				copied++
			} else if !sandbox.Failed || !isMissing(err) {
				faults = append(faults, fmt.Errorf("%s: %w", title(sandbox), err))
			}
		}
		if copied < len(sandboxes) {
			warn("collected %s from only %d of %d", wanted.path, copied, len(sandboxes))
		}
	}
	return joinDistinct(faults)
}

func isMissing(err error) bool {
	return api.HasCode(err, api.CodeNotFound) || api.HasCode(err, api.CodeNotRunning)
}

// copyFrom unpacks into a new folder and renames the result, so that no write follows a link that an earlier
// copy has left, and nothing of an earlier attempt is mixed in.
func (c collection) copyFrom(ctx context.Context, server *client.Client, sandbox api.Sandbox) error {
	folder, name := filepath.Join(c.dir, shortName(sandbox)), path.Base(c.path)
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	if info, err := os.Lstat(folder); err != nil || !info.IsDir() {
		return cmp.Or(err, fmt.Errorf("%s is a link; remove it, or collect into another folder", folder))
	}
	// This leaves a folder that has anything in it.
	defer os.Remove(folder)
	staging, err := os.MkdirTemp(folder, ".godel-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(staging)
	fresh, target := filepath.Join(staging, "new"), filepath.Join(folder, name)
	err = copyFollowing(ctx, server, sandbox.ID, c.path, fresh)
	if err == nil {
		return replace(target, fresh, staging)
	}
	// What an earlier attempt or batch wrote must not pass for the result of one that wrote nothing.
	isKept := sandbox.Work == nil || !sandbox.Work.Removed
	if _, absent := os.Lstat(target); absent == nil && (sandbox.StartedAt.IsZero() || (isKept && api.HasCode(err, api.CodeNotFound))) {
		warn("%s is not from %s, so it is now %s.stale", target, title(sandbox), name)
		return cmp.Or(replace(target+".stale", target, staging), err)
	}
	return err
}

// replace renames source to target, after moving any file or folder of that name into trash.
func replace(target, source, trash string) error {
	if err := os.Rename(target, filepath.Join(trash, "old")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(source, target)
}

// copyFollowing copies what source leads to in the sandbox. A copy of a link would lead to a file of this machine.
func copyFollowing(ctx context.Context, server *client.Client, id, source, destination string) error {
	const maxLinks = 8
	for range maxLinks {
		if err := server.CopyOut(ctx, id, source, destination); err != nil {
			return err
		}
		target, err := os.Readlink(destination)
		if err != nil {
			return nil //nolint:nilerr // It is no link.
		}
		if err := os.Remove(destination); err != nil {
			return err
		}
		if !path.IsAbs(target) {
			target = path.Dir(source) + "/" + target
		}
		source = target
	}
	return fmt.Errorf("%s leads through more than %d links", source, maxLinks)
}
