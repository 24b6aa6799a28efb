package gitcache

import (
	"cmp"
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

const viewVersion = 2

// view is a source's branches and tags at one moment. The store has all of them.
type view struct {
	// ID names what a checkout shows of the view.
	ID     string
	Format git.Format
	// Head is "" while HEAD is unborn. Default is a branch's short name, or "".
	Head, Default string
	Refs          map[string]string
	// Tracking has a local source's remote-tracking branches, and Symrefs those that name another.
	Tracking, Symrefs map[string]string
	Remotes           remotes
	// Peeled maps an annotated tag's id to what it points at.
	Peeled  map[string]string
	Shallow []string
	// Exclude and Attributes are the files of those names in a local source's info folder.
	Exclude, Attributes string
	// Stamps tell whether a local source still looks like this, and ConfigStamps whether it still has these Remotes.
	Stamps, ConfigStamps []stamp
	// Version is viewVersion, unless the record lacks something that views now have.
	Version int
}

func (v *view) isCurrent() bool {
	return v != nil && v.Version == viewVersion && len(v.Stamps) > 0 && areCurrent(v.Stamps) && areCurrent(v.ConfigStamps)
}

func (v *view) peel(id string) string { return cmp.Or(v.Peeled[id], id) }

func (v *view) tips() []string {
	tips := slices.AppendSeq(slices.Collect(maps.Values(v.Refs)), maps.Values(v.Tracking))
	if v.Head != "" {
		tips = append(tips, v.Head)
	}
	return tips
}

// lastView returns nil if from has never been fetched.
func (r *repository) lastView(from origin) *view {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.views[from.public] == nil {
		r.views[from.public] = loadRecord[view](r.path("state", viewPrefix+digest(from.public)))
	}
	return r.views[from.public]
}

// currentView asks a remote every time, and a local source only if it has changed.
func (r *repository) currentView(ctx context.Context, from origin) (*view, error) {
	if last := r.lastView(from); last.isCurrent() {
		return last, nil
	}
	return share(ctx, r.fetching, from.job("view", ""), func(ctx context.Context) (*view, error) {
		last := r.lastView(from)
		if last.isCurrent() {
			return last, nil
		}
		v, err := r.fetchView(ctx, from, last)
		if err != nil {
			return nil, err
		}
		if last == nil || last.ID != v.ID || last.Head != v.Head || from.local != nil {
			if err := r.cache.saveRecord(r.path("state", viewPrefix+digest(from.public)), v); err != nil {
				return nil, err
			}
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.views[from.public] = v
		return v, nil
	})
}

func (r *repository) fetchView(ctx context.Context, from origin, last *view) (*view, error) {
	v := &view{Version: viewVersion, Format: git.SHA1, Refs: map[string]string{}, Peeled: map[string]string{}}
	patterns := []string{"HEAD", branchRefs + "*", tagRefs + "*"}
	if from.local != nil {
		patterns, v.Tracking, v.Symrefs = append(patterns, trackingRefs+"*"), map[string]string{}, map[string]string{}
		// Stamped first, so that a change during the fetch is noticed next time.
		v.Stamps, v.Format = stampRefs(from.local), from.local.Format
		exclude, _ := os.ReadFile(filepath.Join(from.local.CommonDir, "info", "exclude"))
		attributes, _ := os.ReadFile(filepath.Join(from.local.CommonDir, "info", "attributes"))
		head, _ := os.ReadFile(filepath.Join(from.local.GitDir, "HEAD"))
		v.Exclude, v.Attributes, v.Default = string(exclude), string(attributes), branchIn(string(head))
	}
	listing, err := r.listRemote(ctx, from, patterns...)
	if err != nil {
		return nil, err
	}
	v.parse(listing)
	if v.Shallow, err = r.fetch(ctx, from, v.tips(), replaceTips); err != nil {
		return nil, err
	}
	if err := r.findRemotes(ctx, from, v, last); err != nil {
		return nil, err
	}
	v.ID = digest(from.public, v.Format, v.Default, v.Refs, v.Tracking, v.Symrefs, v.Remotes, v.Shallow, v.Exclude, v.Attributes)
	return v, nil
}

// findRemotes saves a new commit the process that reads the configuration.
func (r *repository) findRemotes(ctx context.Context, from origin, v, last *view) (err error) {
	if last != nil && len(last.ConfigStamps) > 0 && areCurrent(last.ConfigStamps) && last.Remotes.IsPartial == r.fetched(from).Partial {
		v.Remotes, v.ConfigStamps = last.Remotes, last.ConfigStamps
		return nil
	}
	v.Remotes, v.ConfigStamps, err = r.remotesOf(ctx, from)
	return err
}

// remotesOf follows a fetch from the origin.
func (r *repository) remotesOf(ctx context.Context, from origin) (remotes, []stamp, error) {
	if from.local == nil {
		return remotesOfURL(from.public), nil, nil
	}
	config, stamps, err := readStampedConfig(ctx, *from.local)
	return readRemotes(*from.local, config, r.fetched(from).Partial), stamps, err
}

// branchIn returns the branch that "ref: refs/heads/NAME" names, or "".
func branchIn(symref string) string {
	if name, ok := strings.CutPrefix(strings.TrimSpace(symref), "ref: refs/heads/"); ok && git.ValidBranch(name) {
		return name
	}
	return ""
}

// parse reads the output of `git ls-remote --symref`.
func (v *view) parse(listing string) {
	for line := range strings.SplitSeq(listing, "\n") {
		value, ref, _ := strings.Cut(line, "\t")
		tag, isPeeled := strings.CutSuffix(ref, "^{}")
		isTracking := v.Tracking != nil && strings.HasPrefix(ref, trackingRefs) && git.ValidRef(ref)
		switch {
		case !git.IsID(value):
			if ref == "HEAD" {
				v.Default = branchIn(value)
			} else if isTracking {
				v.Symrefs[ref] = strings.TrimPrefix(value, "ref: ")
			}
			continue
		case ref == "HEAD":
			v.Head = value
		case isTracking && v.Symrefs[ref] == "":
			v.Tracking[ref] = value
		case isPeeled && v.Refs[tag] != "":
			v.Peeled[v.Refs[tag]] = value
		case git.ValidRef(ref) && (strings.HasPrefix(ref, "refs/heads/") || strings.HasPrefix(ref, "refs/tags/")):
			v.Refs[ref] = value
		}
		v.Format = git.FormatOf(value)
	}
	for _, usual := range []string{"main", "master"} {
		if v.Default == "" && v.Refs["refs/heads/"+usual] != "" {
			v.Default = usual
		}
	}
}
