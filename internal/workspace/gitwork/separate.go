package gitwork

import (
	"context"
	"errors"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// sharedFile is one that both the user and the agent have changed. The agent's may have another path.
type sharedFile struct{ users, agents git.Entry }

// separate adds the substitutes that take the user's uncommitted changes out of the versions. original
// has their paths as the base has them. What cannot be separated is noted as mixed.
func (r *repository) separate(ctx context.Context, versions []git.Entry, original map[string]git.Entry, withheld map[git.Entry]string, replace substitutes) error {
	if r.users == nil {
		return nil
	}
	versions = slices.DeleteFunc(slices.Clone(versions), func(version git.Entry) bool { return !r.users.has(version.Path) || version == original[version.Path] })
	users, err := r.hashUsersFiles(ctx, pathsOf(versions))
	if err != nil {
		return err
	}
	final, err := r.versionsIn(ctx, r.tip, pathsOf(versions))
	if err != nil {
		return err
	}
	for _, version := range versions {
		before, isKnown := users[version.Path]
		switch base := original[version.Path]; {
		case isKnown && version == before:
			replace[version] = base
			continue
		case withheld[version] != "" || version.Mode == "" || (isKnown && before.Mode == ""):
			// Nothing of the user's is in it.
			continue
		case isKnown && isFile(base) && isFile(before) && isFile(version):
			if merged, err := r.undo(ctx, version, before, base); err == nil {
				replace[version] = merged
			} else if !isDamage(err) {
				return err
			}
		}
		if _, isSeparate := replace[version]; !isSeparate {
			r.Mixed = append(r.Mixed, version.Path)
		}
		if isKnown && version == final[version.Path] {
			r.shared = append(r.shared, sharedFile{before, version})
		}
	}
	r.keepWhatIsInTheWay(replace)
	err = r.findRenamed(ctx)
	r.Mixed = slices.Compact(slices.Sorted(slices.Values(r.Mixed)))
	return err
}

// hashUsersFiles returns the paths as the user had them, but for large files that have changed since.
func (r *repository) hashUsersFiles(ctx context.Context, paths []string) (map[string]git.Entry, error) {
	versions := map[string]git.Entry{}
	var untouched, quoted []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		mode, _, _ := strings.Cut(r.users.stamps[name], " ")
		version, source := git.Entry{Mode: mode, Path: name}, filepath.Join(r.users.copies, name)
		var err error
		switch {
		case mode == "":
		case mode != linkMode && r.users.isUntouched(name):
			untouched, quoted = append(untouched, name), append(quoted, `"`+pathQuoter.Replace(name)+`"`)
		case !git.Exists(source):
			continue
		case mode == linkMode:
			target, _ := os.Readlink(source)
			version.ID, err = r.git.Feed(ctx, target, "hash-object", "-w", "--stdin")
		default:
			version.ID, err = r.git.Output(ctx, "hash-object", "-w", "--path="+name, source)
		}
		if versions[name] = version; err != nil {
			return nil, err
		}
	}
	if len(untouched) == 0 {
		return versions, nil
	}
	ids, err := r.git.Feed(ctx, lines(quoted), "hash-object", "-w", "--stdin-paths")
	for i, id := range strings.Fields(ids) {
		versions[untouched[i]] = git.Entry{Mode: versions[untouched[i]].Mode, ID: id, Path: untouched[i]}
	}
	return versions, err
}

var pathQuoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

// undo takes the change from base to users out of a version. It fails if the agent changed the same lines.
func (r *repository) undo(ctx context.Context, version, users, base git.Entry) (git.Entry, error) {
	var files []string
	for _, side := range []git.Entry{version, users, base} {
		file, err := os.CreateTemp(r.private, "merge-")
		if err != nil {
			return version, err
		}
		if err := errors.Join(r.git.Pipe(ctx, nil, file, "cat-file", "blob", side.ID), file.Close()); err != nil {
			return version, err
		}
		files = append(files, file.Name())
	}
	err := r.git.Run(ctx, append([]string{"merge-file", "--quiet"}, files...)...)
	if version.Mode == users.Mode {
		version.Mode = base.Mode
	}
	if err == nil {
		version.ID, err = r.git.Output(ctx, "hash-object", "-w", "--no-filters", files[0])
	}
	return version, err
}

// keepWhatIsInTheWay leaves a path deleted if the agent has a folder where it was, or a file where its folder was.
func (r *repository) keepWhatIsInTheWay(replace substitutes) {
	files := scope{}
	for _, version := range r.versions {
		if _, replaced := replace[version]; !replaced && version.Mode != "" {
			files[version.Path] = true
		}
	}
	taken := newScope(files.withParents())
	maps.DeleteFunc(replace, func(version, _ git.Entry) bool {
		inTheWay := version.Mode == "" && !files[version.Path] && (taken[version.Path] || files.holds(path.Dir(version.Path)))
		if inTheWay {
			r.Mixed = append(r.Mixed, version.Path)
		}
		return inTheWay
	})
}

// findRenamed notes the user's files that the agent has given another name.
func (r *repository) findRenamed(ctx context.Context) error {
	var gone []string
	for name, stamp := range r.users.stamps {
		if stamp != "" && !git.Exists(r.dir, name) {
			gone = append(gone, name)
		}
	}
	users, err := r.hashUsersFiles(ctx, gone)
	if err != nil || len(users) == 0 {
		return err
	}
	before, err := r.editTree(ctx, r.orEmpty(r.base), slices.Collect(maps.Values(users)))
	if err != nil {
		return err
	}
	output, err := r.git.Output(ctx, "diff-tree", "-r", "-z", "--find-renames", "--diff-filter=R", before, r.tip)
	for rename := range slices.Chunk(git.Records(output), 3) {
		if version, found := users[rename[1]]; found {
			details := strings.Fields(rename[0])
			r.Mixed, r.shared = append(r.Mixed, rename[2]), append(r.shared, sharedFile{version, git.Entry{Mode: details[1], ID: details[3], Path: rename[2]}})
		}
	}
	return err
}

// patchSides returns the trees that the patch compares. A shared file starts as the user had it, so
// that the patch applies to their work tree.
func (r *repository) patchSides(ctx context.Context) (before, after string, err error) {
	var users, agents []git.Entry
	for _, file := range r.shared {
		if !r.seen[file.agents.Path] {
			users, agents = append(users, file.users), append(agents, file.agents)
		}
	}
	if len(users) == 0 {
		return r.orEmpty(r.base), r.patchTip, nil
	}
	if before, err = r.editTree(ctx, r.orEmpty(r.base), users); err != nil {
		return "", "", err
	}
	after, err = r.editTree(ctx, r.patchTip, agents)
	return before, after, err
}
