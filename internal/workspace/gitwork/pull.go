package gitwork

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// Target says where Pull puts the work.
type Target struct {
	// Repo is any folder of the repository.
	Repo      string
	SandboxID string
	// Branch defaults to godel/<SandboxID>.
	Branch string
	// Exact says that the user named Branch for this pull, so that no other will do.
	Exact bool
	// Base is the commit that the sandbox started from, or "".
	Base string
	Attempt
	// CopySource, if set, is called when Repo lacks Base. It makes dir a copy of the objects that the
	// sandbox started with, and returns the content of its .git/shallow.
	CopySource func(ctx context.Context, dir string) (shallow string, err error)
}

// Pulled says what Pull did. Branch is "" only if there was neither a base nor any work.
type Pulled struct {
	Branch, Commit string
	// Others are further branches, made for the agent's other branches, stash entries and work trees.
	Others []string
	// Refs are the full names of the rest: tags, notes, and commits that only a reflog held.
	Refs []string
	// Replaced is the sandbox whose work was on Branch, and is now on its own branch.
	Replaced string
	// Notes are sentences for the user.
	Notes []string
}

// Pull makes saved work a branch of the target. If bundlePath is "", the work is unchanged and the
// branch is made at the base. Only objects and refs are added: no hook runs, and no work tree,
// index or commit of the user's is touched.
func Pull(ctx context.Context, bundlePath string, target Target) (Pulled, error) {
	if target.Branch == "" {
		target.Branch = ownBranch(target.SandboxID)
	}
	switch {
	case !git.ValidRef(target.SandboxID) || strings.Contains(target.SandboxID, "/"):
		return Pulled{}, api.Invalidf("id", "%q is not a sandbox id", target.SandboxID)
	case !git.ValidBranch(target.Branch):
		return Pulled{}, api.Invalidf("branch", "%q is not a valid branch name", target.Branch)
	case target.Base != "" && !git.IsID(target.Base):
		return Pulled{}, api.Invalidf("base", "%q is not a commit id", target.Base)
	case bundlePath == "" && target.Base == "":
		return Pulled{Notes: []string{"The sandbox has no commits and no files, so no branch was made."}}, nil
	}
	p := puller{Target: target, git: git.Runner{Dir: target.Repo}}
	if bundlePath == "" {
		return p.pull(ctx, nil)
	}
	bundle, err := os.Open(bundlePath)
	if err != nil {
		return Pulled{}, err
	}
	defer bundle.Close()
	return p.pull(ctx, bundle)
}

func ownBranch(sandboxID string) string { return "godel/" + sandboxID }

// puller pulls into one repository.
type puller struct {
	Target
	git git.Runner
	// depth counts the superprojects above it.
	depth     int
	commonDir string
	format    git.Format
	result    Pulled
}

func (p *puller) notef(format string, args ...any) {
	p.result.Notes = append(p.result.Notes, fmt.Sprintf(format, args...))
}

func (p *puller) pull(ctx context.Context, bundle io.Reader) (Pulled, error) {
	facts, err := p.git.Output(ctx, "rev-parse", "--show-object-format", "--path-format=absolute", "--git-common-dir")
	if err != nil {
		return Pulled{}, fmt.Errorf("opening the repository %s: %w", p.Repo, err)
	}
	format, commonDir, _ := strings.Cut(facts, "\n")
	p.format, p.commonDir = git.Format(format), commonDir

	contents := header{tip: p.Base}
	if bundle == nil {
		err = p.require(ctx, []string{p.Base})
	} else {
		contents, err = p.unbundle(ctx, bufio.NewReader(bundle))
	}
	if err != nil {
		return Pulled{}, err
	}
	if contents.extras != "" {
		if err := p.unpackExtras(ctx, contents.extras); err != nil {
			return Pulled{}, err
		}
	}
	if err := p.makeRefs(ctx, contents); err != nil {
		return Pulled{}, err
	}
	return p.result, nil
}

// harmless are the checks of git's that an odd name, date or mode fails. Git itself writes such objects.
var harmless = []string{
	"badDate", "badDateOverflow", "badEmail", "badName", "badTagName", "badTimezone", "missingEmail", "missingNameBeforeEmail",
	"missingSpaceBeforeDate", "missingSpaceBeforeEmail", "missingTaggerEntry", "zeroPaddedDate", "zeroPaddedFilemode",
}

// strictly is the option with which index-pack makes all other checks.
var strictly = "--strict=" + strings.Join(harmless, "=ignore,") + "=ignore"

func unusable(err error) error { return fmt.Errorf("the saved work cannot be used: %w", err) }

// unbundle checks the bundle's objects and adds them. It does not use `git fetch`, which checks
// nothing in a bundle before git 2.46.
func (p *puller) unbundle(ctx context.Context, bundle *bufio.Reader) (header, error) {
	contents, err := readHeader(bundle)
	if err != nil {
		return contents, unusable(err)
	}
	commits, others := contents.objects()
	for _, id := range slices.Concat(commits, others, contents.prerequisites) {
		if format := git.FormatOf(id); format != p.format {
			return contents, api.Errorf(api.CodeRepository, "the saved work uses %s, but %s uses %s", format, p.Repo, p.format)
		}
	}
	if err := p.require(ctx, contents.prerequisites); err != nil {
		return contents, err
	}
	checks, isPartial := strictly, p.isPartial()
	if isPartial {
		// The strict check also wants every object that a new one refers to.
		checks = "--fsck-objects"
	}
	const emptyPack = "PACK\x00\x00\x00\x02\x00\x00\x00\x00"
	if start, _ := bundle.Peek(len(emptyPack)); !bytes.Equal(start, []byte(emptyPack)) {
		// Run in a subfolder, index-pack loses track of a git directory that it found by itself.
		if err := p.git.WithEnv("GIT_DIR="+p.commonDir).Pipe(ctx, bundle, io.Discard, "index-pack", "--stdin", checks, "--fix-thin"); err != nil {
			return contents, unusable(err)
		}
	}
	var peeled []string
	for _, id := range commits {
		peeled = append(peeled, id+"^{commit}")
	}
	if peeled, err = p.git.Lookup(ctx, peeled...); err != nil {
		return contents, err
	}
	if !slices.Equal(peeled, commits) {
		return contents, unusable(fmt.Errorf("it names a commit that neither it nor %s has; if that is shallow, fetch more history first", p.Repo))
	}
	if err := p.checkConnected(ctx, slices.Concat(commits, others), isPartial); err != nil {
		return contents, unusable(err)
	}
	return contents, nil
}

// isPartial also looks at the objects that the repository borrows.
func (p *puller) isPartial() bool {
	objects := filepath.Join(p.commonDir, "objects")
	alternates, _ := os.ReadFile(filepath.Join(objects, "info", "alternates"))
	return slices.ContainsFunc(append(strings.Split(string(alternates), "\n"), objects), func(dir string) bool {
		return filepath.IsAbs(dir) && git.HasPromisorPacks(dir)
	})
}

// checkConnected makes sure that the repository has all that the objects need. A partial clone fetches
// only what its promisor remote has not promised yet.
func (p *puller) checkConnected(ctx context.Context, ids []string, isPartial bool) error {
	walk := func(options ...string) error {
		_, err := p.git.Feed(ctx, lines(ids), slices.Concat([]string{"rev-list", "--objects", "--quiet"}, options, []string{"--stdin", "--not", "--all"})...)
		return err
	}
	if isPartial && walk("--missing=allow-promisor") == nil {
		return nil
	}
	return walk()
}
