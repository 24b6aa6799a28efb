package gitcache

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
)

const (
	branchRefs   = "refs/heads/"
	tagRefs      = "refs/tags/"
	trackingRefs = "refs/remotes/"
	originRefs   = trackingRefs + "origin/"
)

// refSet is refs that can exist side by side: none is a folder of another.
type refSet struct {
	ids     map[string]string
	folders map[string]bool
}

func newRefSet() refSet { return refSet{map[string]string{}, map[string]bool{}} }

// add does nothing if the name is taken, or clashes with another.
func (s refSet) add(ref, id string) {
	if s.ids[ref] != "" || s.folders[ref] {
		return
	}
	for dir := path.Dir(ref); dir != "."; dir = path.Dir(dir) {
		if s.ids[dir] != "" {
			return
		}
	}
	s.ids[ref] = id
	for dir := path.Dir(ref); dir != "."; dir = path.Dir(dir) {
		s.folders[dir] = true
	}
}

// addAll adds those of refs that are below from, and puts them below to.
func (s refSet) addAll(refs map[string]string, from, to string) {
	for ref, id := range refs {
		if name, below := strings.CutPrefix(ref, from); below {
			s.add(to+name, id)
		}
	}
}

// checkoutRefs returns a checkout's packed refs. Every branch of the source can be checked out by its
// name: it is origin/NAME, unless a server's branch is, and then it is a local one.
func (v *view) checkoutRefs() map[string]string {
	refs := newRefSet()
	if v.Remotes.originIsSource() {
		refs.addAll(v.Refs, branchRefs, originRefs)
	}
	refs.addAll(v.Tracking, trackingRefs, trackingRefs)
	refs.addAll(v.Refs, branchRefs, originRefs)
	refs.addAll(v.Refs, tagRefs, tagRefs)
	for ref, id := range v.Refs {
		if name, isBranch := strings.CutPrefix(ref, branchRefs); isBranch && name != v.Default && refs.ids[originRefs+name] != id {
			refs.add(ref, id)
		}
	}
	return refs.ids
}

// checkoutSymrefs returns each remote's HEAD, and the ref that it names.
func (v *view) checkoutSymrefs(refs map[string]string) map[string]string {
	symrefs := map[string]string{}
	maps.Copy(symrefs, v.Symrefs)
	if v.Remotes.originIsSource() || symrefs[originRefs+"HEAD"] == "" {
		symrefs[originRefs+"HEAD"] = originRefs + v.Default
	}
	maps.DeleteFunc(symrefs, func(_, target string) bool { return refs[target] == "" })
	return symrefs
}

// servedRefs are those from which a fetch makes checkoutRefs again. remote is "" for the source
// itself, or the digest of a remote's name.
func (v *view) servedRefs(remote string) map[string]string {
	refs := newRefSet()
	refs.addAll(v.Refs, tagRefs, tagRefs)
	if remote == "" {
		refs.addAll(v.Refs, branchRefs, branchRefs)
	}
	for _, r := range v.Remotes.List {
		if len(r.URLs) == 0 && (digest(r.Name) == remote || (remote == "" && r.Name == "origin")) {
			refs.addAll(v.Tracking, trackingRefs+r.Name+"/", branchRefs)
		}
	}
	return refs.ids
}

// packRefs returns the content of a packed-refs file.
func (v *view) packRefs(refs map[string]string) string {
	var packed strings.Builder
	packed.WriteString("# pack-refs with: peeled fully-peeled sorted \n")
	for _, ref := range slices.Sorted(maps.Keys(refs)) {
		fmt.Fprintln(&packed, refs[ref], ref)
		if peeled := v.Peeled[refs[ref]]; peeled != "" {
			fmt.Fprintln(&packed, "^"+peeled)
		}
	}
	return packed.String()
}

// upstreamConfig returns the sections that say which branch each of the source's branches follows.
func (v *view) upstreamConfig() string {
	upstreams := map[string]upstream{}
	for branch, follows := range v.Remotes.Upstreams {
		// The source stands in for an origin that is on no server, and has other branches than that.
		if v.Refs[branchRefs+branch] != "" && follows.Remote != "" && (follows.Remote != "origin" || !v.Remotes.originIsSource()) {
			upstreams[branch] = follows
		}
	}
	// A local source's branch that follows nothing on a server does not begin to.
	_, isSet := upstreams[v.Default]
	if !isSet && v.Refs[branchRefs+v.Default] != "" && (v.Remotes.originIsSource() || len(v.Stamps) == 0) {
		upstreams[v.Default] = upstream{Remote: "origin", Merge: branchRefs + v.Default}
	}
	var config configText
	for _, branch := range slices.Sorted(maps.Keys(upstreams)) {
		follows := upstreams[branch]
		config.section("branch", branch, "remote", follows.Remote, "merge", follows.Merge, "pushRemote", follows.PushRemote)
	}
	return config.String()
}
