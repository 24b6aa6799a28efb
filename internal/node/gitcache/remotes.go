package gitcache

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// SourceHost is the name under which a confined sandbox reaches Cache.Serve, by plain HTTP.
// Snapshots hold it, so it must not change.
const SourceHost = "godel-git.internal"

const (
	sourcePath   = "/source"
	sourceURL    = "http://" + SourceHost + sourcePath
	remotePrefix = "/remote-"
)

// The filters of a partial clone's fetches. From a server new commits come whole: the source may not
// know them, and work on top of them must bring all that they need.
const (
	sourceFilter = "blob:none"
	serverFilter = "blob:limit=1g"
)

// selfURL is how a checkout that finds its objects at store reaches the address that it came from. A
// host's path means nothing in a confined sandbox, so the node serves that, at path below its URL.
func selfURL(address, store, path string) string {
	if store == git.StoreMount && api.IsLocalRepo(address) {
		return sourceURL + path
	}
	return address
}

// remotes is what a checkout takes over from its source's configuration. It holds no credential.
type remotes struct {
	// List has origin, unless it is empty.
	List []remote
	// Upstreams are by branch. PushDefault is a remote's name, or "".
	Upstreams   map[string]upstream
	PushDefault string
	// IsPartial says that the checkout is a partial clone, as its source is.
	IsPartial bool
}

type remote struct {
	Name string
	// URLs is empty for a remote that is on no server. The source stands in for it.
	URLs, PushURLs, Refspecs []string
	IsPromisor               bool
	// Path is set for a remote that is a folder of the host.
	Path string
}

type upstream struct{ Remote, Merge, PushRemote string }

// serverURL returns a URL without its credentials, or "" unless git reaches it over a network by itself.
func serverURL(address string) string {
	parsed, err := parseURL(address)
	if err != nil || api.IsLocalRepo(address) {
		return ""
	}
	// Git would take USER:PASSWORD@HOST:PATH for a path on the host USER.
	if _, path := splitSCP(address); !strings.Contains(address, "://") && strings.Contains(strings.Split(path, "/")[0], "@") {
		return ""
	}
	return parsed.public
}

// hostPath returns the folder that a remote of source names, or "" if it has a URL of another kind.
func hostPath(source git.Layout, address string) string {
	switch {
	case api.IsLocalRepo(address):
		return strings.TrimPrefix(address, "file://")
	case api.IsRepoURL(address):
		return ""
	}
	return filepath.Join(cmp.Or(source.WorkTree, source.GitDir), address)
}

// remotesOfURL are those of a fresh clone.
func remotesOfURL(address string) remotes {
	if address = serverURL(address); address == "" {
		return remotes{}
	}
	return remotes{List: []remote{{Name: "origin", URLs: []string{address}}}}
}

func readRemotes(source git.Layout, config sourceConfig, isPartial bool) remotes {
	found := remotes{IsPartial: isPartial}
	for _, name := range config.own().subsections("remote") {
		if urls := config.fetchURLs(name); len(urls) > 0 && git.ValidRef(trackingRefs+name) {
			found.List = append(found.List, readRemote(source, config, name, urls))
		}
	}
	// These settings may also hold a URL, with a token.
	known := func(name string) string {
		if name == "." || found.named(name).Name != "" {
			return name
		}
		return ""
	}
	found.Upstreams, found.PushDefault = map[string]upstream{}, known(config.value("remote", "", "pushdefault"))
	for _, branch := range config.own().subsections("branch") {
		found.Upstreams[branch] = upstream{
			Remote: known(config.value("branch", branch, "remote")), Merge: config.value("branch", branch, "merge"),
			PushRemote: known(config.value("branch", branch, "pushremote")),
		}
	}
	return found
}

func readRemote(source git.Layout, config sourceConfig, name string, urls []string) remote {
	r := remote{Name: name, IsPromisor: config.isPromisor(name)}
	if serverURL(urls[0]) == "" {
		r.Path = hostPath(source, urls[0])
		return r
	}
	for _, address := range urls {
		if address = serverURL(address); address != "" {
			r.URLs = append(r.URLs, address)
		}
	}
	for _, address := range config.pushURLs(name) {
		// A push URL such as "no_push" is a guard, and the node refuses every push.
		r.PushURLs = append(r.PushURLs, cmp.Or(serverURL(address), sourceURL))
	}
	// A mirror's refspec would overwrite the sandbox's own branch.
	r.Refspecs = slices.DeleteFunc(config.values("remote", name, "fetch"), func(refspec string) bool {
		return !strings.HasPrefix(refspec, "^") && !strings.Contains(refspec, ":"+trackingRefs)
	})
	return r
}

// named returns the zero remote if there is none of that name.
func (rs remotes) named(name string) remote {
	if i := slices.IndexFunc(rs.List, func(r remote) bool { return r.Name == name }); i >= 0 {
		return rs.List[i]
	}
	return remote{}
}

// originIsSource reports whether the checkout's origin is the source itself, and not the source's origin.
func (rs remotes) originIsSource() bool { return len(rs.named("origin").URLs) == 0 }

// config returns the sections about remotes. self is from selfURL.
func (rs remotes) config(self string) string {
	list := slices.Clone(rs.List)
	if rs.named("origin").Name == "" {
		list = append(list, remote{Name: "origin"})
	}
	// Git asks promisors in this order, and the source needs neither a rule nor a credential.
	slices.SortStableFunc(list, func(a, b remote) int { return cmp.Compare(a.rank(), b.rank()) })
	var config configText
	if lender := rs.lender(self); lender != "" {
		name := "promisor"
		for rs.named(name).Name != "" {
			name += "_"
		}
		config.section("remote", name, "url", lender, "skipFetchAll", "true")
		config.promisor(lender, sourceFilter)
	}
	for _, r := range list {
		rs.write(&config, r, self)
	}
	if rs.PushDefault != "" {
		config.section("remote", "", "pushDefault", rs.PushDefault)
	}
	if len(list) > 1 {
		config.section("checkout", "", "defaultRemote", "origin")
	}
	return config.String()
}

func (r remote) rank() int {
	if r.Name == "origin" {
		return 0
	}
	return 1
}

// lender returns where a partial clone gets missing objects, if no remote of the source's leads there.
func (rs remotes) lender(self string) string {
	switch origin := rs.named("origin"); {
	case !rs.IsPartial:
	case api.IsLocalRepo(self) && origin.IsPromisor:
		return origin.Path
	case !api.IsLocalRepo(self) && !rs.originIsSource():
		return self
	}
	return ""
}

func (rs remotes) write(config *configText, r remote, self string) {
	urls, filter := r.URLs, serverFilter
	if len(urls) == 0 {
		urls, filter = []string{r.standIn(self)}, sourceFilter
	}
	config.section("remote", r.Name)
	config.set("url", urls...)
	config.set("pushurl", r.PushURLs...)
	if config.set("fetch", r.Refspecs...); len(r.Refspecs) == 0 {
		config.set("fetch", "+"+branchRefs+"*:"+trackingRefs+r.Name+"/*")
	}
	if rs.IsPartial && (r.IsPromisor || len(r.URLs) == 0) {
		config.promisor(urls[0], filter)
	}
}

// standIn is the URL of a remote that is on no server. Origin's is the source's own. For another, the
// node serves what the source knows of it.
func (r remote) standIn(self string) string {
	if r.Name == "origin" {
		return self
	}
	if api.IsLocalRepo(self) && r.Path != "" {
		return r.Path
	}
	return self + remotePrefix + digest(r.Name)
}

// configText builds a configuration file.
type configText struct{ strings.Builder }

// section begins one, with pairs of a name and a value.
func (c *configText) section(name, subsection string, pairs ...string) {
	if subsection != "" {
		name += " " + quote(subsection)
	}
	fmt.Fprintf(c, "[%s]\n", name)
	for pair := range slices.Chunk(pairs, 2) {
		c.set(pair[0], pair[1])
	}
}

// set leaves out empty values.
func (c *configText) set(name string, values ...string) {
	for _, value := range values {
		if value != "" {
			fmt.Fprintf(c, "\t%s = %s\n", name, quote(value))
		}
	}
}

// promisor lets git fetch missing objects from the remote of the current section.
func (c *configText) promisor(address, filter string) {
	c.set("promisor", "true")
	c.set("partialCloneFilter", filter)
	if api.IsLocalRepo(address) {
		c.set("uploadpack", git.OfflineCommand+" -c uploadpack.allowFilter=true upload-pack")
	}
}

var configEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote makes any text one value or subsection name in a configuration file.
func quote(text string) string { return `"` + configEscaper.Replace(text) + `"` }
