package gitcache

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// maxFetchRequest has room for the ids of 300,000 objects.
const maxFetchRequest = 16 << 20

var (
	// servedPath has the names of a submodule and of a remote, if any, and what git or git-lfs asks for.
	servedPath = regexp.MustCompile(`^` + sourcePath + `(?:/([0-9a-f]+))?(?:` + remotePrefix + `([0-9a-f]+))?` +
		`(?:/(info/refs|git-upload-pack)|\.git` + lfsPath + `(batch|[0-9a-f]{64}))$`)
	wantLine = regexp.MustCompile(`want ([0-9a-fA-F]{64}|[0-9a-fA-F]{40})`)
)

const lfsPath = "/info/lfs/objects/"

// packWhatIsThere stands in for `git pack-objects --revs`, which fails at a missing tree even if the filter
// leaves that out. Its input has the wanted ids, the line --not, and the ids that the client has.
const packWhatIsThere = `f() { filter=--no-filter; for option; do case $option in --filter=*) filter=$option;; esac; done; ` +
	`sed -n -e '/^--not$/,$s/^[0-9a-f]/^&/' -e '/^[0-9a-f^]/p' | git rev-list --objects --missing=allow-any "$filter" --stdin | git pack-objects --quiet --stdout; }; f`

// Served is the source of one sandbox.
type Served struct {
	Source
	// Commit and Key are those of the checkout that the sandbox's files began as.
	Commit, Key string
	// Inherited says that the files came from a snapshot, which may have been taken on another host,
	// or by somebody with other grants.
	Inherited bool
}

// Serve answers one request of git's smart HTTP protocol with the source's present branches and tags.
// It takes no push. Git runs on the store, and never in the source or on anything that the sandbox wrote.
func (c *Cache) Serve(w http.ResponseWriter, request *http.Request, served Served) {
	exchange := &exchange{writer: w, request: request}
	if err := c.serve(request.Context(), exchange, served); err != nil && !exchange.answered {
		RefuseFetch(w, request, err)
	}
}

// RefuseFetch answers a request for Serve in such a way that git prints err.
func RefuseFetch(w http.ResponseWriter, request *http.Request, err error) {
	message := fmt.Sprintf("godel: %.2000s", api.AsError(err).Message)
	switch path := request.URL.Path; {
	case strings.Contains(path, lfsPath):
		// It would take 403 for a failed login.
		writeLFS(w, http.StatusConflict, lfsError{Message: message})
	case strings.HasSuffix(path, "/git-upload-pack"):
		// Git drops the body of a POST that has failed.
		w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
		_, _ = io.WriteString(w, packetLine("ERR "+message+"\n"))
	default:
		http.Error(w, message, http.StatusForbidden)
	}
}

func packetLine(text string) string { return fmt.Sprintf("%04x%s", len(text)+4, text) }

func (c *Cache) serve(ctx context.Context, x *exchange, served Served) error {
	parts := servedPath.FindStringSubmatch(x.request.URL.Path)
	isListing := parts != nil && parts[3] == "info/refs"
	if parts == nil || (isListing && x.request.URL.Query().Get("service") != "git-upload-pack") {
		return errReadOnly
	}
	from, err := served.origin()
	if err != nil {
		return errUnknownSource(api.AsError(err).Message)
	}
	r, release := c.acquire(served.Team, from)
	defer release()
	if err := r.confirmSource(ctx, from, served); err != nil {
		return err
	}
	if err := r.awaitStoreCheck(ctx); err != nil {
		return err
	}
	if parts[1] != "" {
		if from, err = r.servedSubmodule(ctx, from, served.Commit, parts[1]); err != nil {
			return err
		}
	}
	if !api.IsLocalRepo(from.address) {
		return fmt.Errorf("the source is on a server: fetch from %s, as the network rules allow", from.public)
	}
	if parts[4] != "" {
		return from.userError(r.serveLFS(ctx, x, from, parts[4]))
	}
	return from.userError(r.uploadPack(ctx, x, from, parts[2], isListing))
}

func errUnknownSource(why string) error {
	return fmt.Errorf("this sandbox's source is not known on its node, so nothing can be fetched from it: %s", why)
}

// confirmSource makes sure that what is now at the source's path is what the sandbox was made from.
func (r *repository) confirmSource(ctx context.Context, from origin, served Served) error {
	id, _, _ := parseKey(served.Key)
	switch {
	case id == r.id && !served.Inherited:
		return nil
	case id != r.id && served.Inherited:
		return errUnknownSource("the sandbox's files came from a snapshot that was made from another repository, or under other grants")
	case from.local == nil || served.Commit == "":
		return nil
	}
	found, err := lookupCommit(ctx, from.local.Runner().Offline(), served.Commit)
	if err == nil && found == "" {
		return errUnknownSource(fmt.Sprintf("%s does not have commit %.12s, which the sandbox started from", from.public, served.Commit))
	}
	return from.userError(err)
}

// servedSubmodule returns the one of the commit's submodules that has that name at the node.
func (r *repository) servedSubmodule(ctx context.Context, from origin, commit, name string) (origin, error) {
	found, err := r.content(ctx, from, commit)
	if err != nil {
		return origin{}, from.userError(err)
	}
	for pending := slices.Clone(found.Content.Submodules); len(pending) > 0; pending = pending[1:] {
		sub := pending[0]
		if pending = append(pending, sub.Content.Submodules...); sub.servedName() != name {
			continue
		}
		if !sub.InWorkTree {
			return from.linked(sub.URL)
		}
		if layout, ok := git.Locate(sub.URL); ok {
			return from.nested(layout)
		}
	}
	return origin{}, errUnknownSource("it no longer has that submodule")
}

// uploadPack runs git's server on a scratch that has the source's refs.
func (r *repository) uploadPack(ctx context.Context, x *exchange, from origin, remote string, isListing bool) error {
	v, err := r.currentView(ctx, from)
	if err != nil {
		return err
	}
	s, err := r.newScratch(v.Format)
	if err != nil {
		return err
	}
	defer s.remove()
	if err := git.WriteFiles(s.GitDir, v.servedFiles(remote)); err != nil {
		return err
	}
	runner, args := s.isolated(), []string{"upload-pack", "--strict", "--stateless-rpc", s.GitDir}
	var body []byte
	isVersion2 := slices.Contains(strings.Split(x.request.Header.Get("Git-Protocol"), ":"), "version=2")
	if isListing {
		x.kind, args = "advertisement", slices.Insert(args, 1, "--advertise-refs")
		if !isVersion2 {
			x.preamble = packetLine("# service=git-upload-pack\n") + "0000"
		}
	} else if body, err = x.readBody(); err != nil {
		return err
	} else if x.kind = "result"; v.Remotes.IsPartial {
		if runner, err = r.lendWanted(ctx, s, from, body); err != nil {
			return err
		}
		runner = runner.WithConfig("uploadpack.packObjectsHook=" + packWhatIsThere)
	}
	protocol := "GIT_PROTOCOL="
	if isVersion2 {
		protocol += "version=2"
	}
	return runner.WithEnv(protocol).WithConfig(
		"uploadpack.allowAnySHA1InWant=true", "uploadpack.allowFilter=true", "uploadpackfilter.sparse:oid.allow=false",
		// This runs outside the sandbox's limits.
		"pack.window=0", "pack.compression=1", "pack.threads=1",
	).Pipe(ctx, bytes.NewReader(body), x, args...)
}

func (v *view) servedFiles(remote string) map[string]string {
	files := map[string]string{"packed-refs": v.packRefs(v.servedRefs(remote))}
	switch {
	case remote != "":
	case v.Default != "" && v.Refs[branchRefs+v.Default] == v.Head:
		files["HEAD"] = "ref: " + branchRefs + v.Default + "\n"
	case v.Head != "":
		files["HEAD"] = v.Head + "\n"
	}
	if len(v.Shallow) > 0 {
		files["shallow"] = lines(v.Shallow)
	}
	return files
}

// lendWanted returns a runner that can read the trees and blobs that a partial clone's request asks
// for. They stay out of the store, which a sandbox is not to fill.
func (r *repository) lendWanted(ctx context.Context, s scratch, from origin, request []byte) (git.Runner, error) {
	var wanted []string
	for _, line := range wantLine.FindAllSubmatch(request, -1) {
		wanted = append(wanted, string(line[1]))
	}
	if len(wanted) == 0 {
		return s.isolated(), nil
	}
	// The store has every commit and tag that is the sandbox's to fetch.
	kinds, err := s.isolated().Kinds(ctx, wanted...)
	if err != nil {
		return git.Runner{}, err
	}
	var contents []string
	for i, kind := range kinds {
		if !isHistory(kind) {
			contents = append(contents, wanted[i])
		}
	}
	if len(contents) == 0 {
		return s.isolated(), nil
	}
	lender := r.newLender(s, from)
	if err := lender.lendContents(ctx, contents); err != nil {
		return git.Runner{}, fmt.Errorf("it is a partial clone that lacks objects which the sandbox needs, and %w", err)
	}
	return lender.runner(), nil
}

func isHistory(kind string) bool { return kind == "commit" || kind == "tag" }

// lendContents finds blobs and trees. It gives no commit: the id of one may be
// known from anywhere, and would open a branch that the source does not have.
func (l *lender) lendContents(ctx context.Context, ids []string) error {
	missing, err := absent(ctx, l.runner(), ids)
	if err == nil && len(missing) > 0 {
		err = l.find(ctx, missing)
	}
	if err != nil {
		return err
	}
	kinds, err := l.runner().Kinds(ctx, ids...)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(kinds, isHistory); i >= 0 {
		return repoError("%s is on none of the source's branches or tags", ids[i])
	}
	return nil
}

// exchange is one request, and the writer of git's answer to it.
type exchange struct {
	writer  http.ResponseWriter
	request *http.Request
	// kind ends the answer's content type, and preamble goes before git's output.
	kind, preamble string
	answered       bool
}

func (x *exchange) readBody() ([]byte, error) {
	var body io.Reader = x.request.Body
	if x.request.Header.Get("Content-Encoding") == "gzip" {
		var err error
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	data, err := io.ReadAll(io.LimitReader(body, maxFetchRequest+1))
	if len(data) > maxFetchRequest {
		return nil, fmt.Errorf("the request is larger than %d MiB: fetch less at once", maxFetchRequest>>20)
	}
	return data, err
}

func (x *exchange) Write(data []byte) (int, error) {
	if !x.answered {
		x.answered = true
		x.writer.Header().Set("Content-Type", "application/x-git-upload-pack-"+x.kind)
		if _, err := io.WriteString(x.writer, x.preamble); err != nil {
			return 0, err
		}
	}
	return x.writer.Write(data)
}
