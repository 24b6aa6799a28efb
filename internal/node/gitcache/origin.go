package gitcache

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"godel.dev/godel/internal/node/gitcache/gitauth"
	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// origin is a repository to fetch from.
type origin struct {
	// address may hold credentials; public does not.
	address, public string
	secrets         []string
	// local is set if the repository's files may be read directly.
	local *git.Layout
	// indirect says that a repository named it, and not the user.
	indirect bool
	// access bounds it and its submodules.
	access *api.RepoAccess
	// credential is the source's. If login lacks its secret, withheld says why.
	credential *credential
	login      gitauth.Login
	withheld   error
}

func repoError(format string, args ...any) error {
	return api.FieldErrorf(api.CodeRepository, "repo", format, args...)
}

func refError(format string, args ...any) error {
	return api.FieldErrorf(api.CodeRepository, "ref", format, args...)
}

// origin finds the repository, and judges where it really is, with links resolved.
func (s Source) origin() (origin, error) {
	access := s.Access
	if access != nil {
		access = &api.RepoAccess{Roots: slices.Clone(access.Roots), URLs: access.URLs}
		for _, root := range s.Access.Roots {
			if resolved, err := filepath.EvalSymlinks(root); err == nil {
				access.Roots = append(access.Roots, resolved)
			}
		}
	}
	found, err := parseSource(s.Repo)
	if err != nil {
		return found, err
	}
	found.access = access
	if err := found.checkAccess(); err != nil {
		return found, err
	}
	credential, err := s.Credential.parse()
	if err != nil {
		return found, err
	}
	found, err = found.with(credential)
	return found, cmp.Or(err, found.withheld)
}

func (o origin) checkAccess() error {
	if o.access == nil {
		return nil
	}
	places := []string{o.public}
	if o.local != nil {
		places = append(places, o.local.CommonDir)
	}
	for _, place := range places {
		if resolved, err := filepath.EvalSymlinks(place); err == nil && filepath.IsAbs(place) {
			place = resolved
		}
		// The error does not say where a link leads.
		if o.access.Check(place) != nil {
			return api.FieldErrorf(api.CodeForbidden, "repo", "it, or one of its submodules, lies outside the team's repo_roots and repo_urls")
		}
	}
	return nil
}

func parseSource(repo string) (origin, error) {
	if path, isFileURL := strings.CutPrefix(repo, "file://"); isFileURL {
		// Git cannot serve a partial clone.
		if layout, ok := git.Locate(path); ok && git.HasPromisorPacks(objectsOf(layout)) {
			layout.WorkTree = ""
			return localOrigin(layout), nil
		}
	}
	if !filepath.IsAbs(repo) {
		return parseURL(repo)
	}
	start, err := filepath.EvalSymlinks(repo)
	if err != nil {
		return origin{}, repoError("%s: %v", repo, cmp.Or(errors.Unwrap(err), err))
	}
	for dir := start; ; dir = filepath.Dir(dir) {
		// A .git folder stands for its work tree.
		if filepath.Base(dir) == ".git" {
			continue
		}
		if layout, ok := git.Locate(dir); ok {
			return localOrigin(layout), nil
		}
		if dir == "/" || git.Exists(dir, ".git") {
			return origin{}, repoError("%s is not in a git repository", repo)
		}
	}
}

func localOrigin(layout git.Layout) origin {
	path := layout.WorkTree
	if path == "" {
		path = layout.GitDir
	}
	return origin{address: path, public: path, local: &layout}
}

// parseURL never quotes the text in an error, because it may hold a password.
func parseURL(text string) (origin, error) {
	invalid := repoError("want an absolute path, or a URL with the scheme https, http, ssh, git or file, or user@host:path")
	if strings.HasPrefix(text, "-") || strings.ContainsFunc(text, unicode.IsControl) {
		return origin{}, invalid
	}
	o := origin{address: text, public: text}
	scheme, _, hasScheme := strings.Cut(text, "://")
	if !hasScheme {
		// Git reads "name::address" as a program to run.
		host, path := splitSCP(text)
		if host == "" || path == "" || path[0] == ':' || strings.Contains(host, "/") || strings.Contains(host, "@-") || strings.Contains(host, "[-") {
			return origin{}, invalid
		}
		return o, nil
	}
	if scheme == "file" {
		return o, nil
	}
	parsed, err := url.Parse(text)
	if err != nil || !slices.Contains([]string{"https", "http", "ssh", "git"}, scheme) || parsed.Host == "" || parsed.Host[0] == '-' {
		return origin{}, invalid
	}
	password, hasPassword := parsed.User.Password()
	o.secrets = []string{parsed.RawQuery, password}
	if parsed.User != nil && (hasPassword || scheme != "ssh") {
		authority, _, _ := strings.Cut(text[len(scheme+"://"):], "/")
		o.secrets = append([]string{authority[:max(strings.LastIndex(authority, "@"), 0)]}, o.secrets...)
		if !hasPassword {
			o.secrets = append(o.secrets, parsed.User.Username())
		}
	}
	// Over HTTP the user name is often the token; ssh needs it.
	if parsed.User != nil && scheme == "ssh" {
		parsed.User = url.User(parsed.User.Username())
	} else {
		parsed.User = nil
	}
	parsed.RawQuery = ""
	o.public = parsed.String()
	return o, nil
}

// splitSCP splits HOST:PATH, whose host may have colons between brackets.
func splitSCP(text string) (host, path string) {
	host, path, _ = strings.Cut(text, ":")
	if before, after, found := strings.Cut(text, "]:"); found && (strings.HasPrefix(host, "[") || strings.Contains(host, "@[")) {
		return before + "]", after
	}
	return host, path
}

// nested returns the origin of a submodule that is checked out in o's work tree.
func (o origin) nested(layout git.Layout) (origin, error) {
	sub := localOrigin(layout)
	sub.access, sub.credential = o.access, o.credential
	return sub, sub.checkAccess()
}

// linked returns the origin that o names: by a URL in its .gitmodules, or as a promisor remote.
func (o origin) linked(address string) (sub origin, err error) {
	if strings.HasPrefix(address, "./") || strings.HasPrefix(address, "../") {
		address = resolveRelative(o.address, address)
	}
	if filepath.IsAbs(address) {
		sub = origin{address: address, public: address}
	} else if sub, err = parseURL(address); err != nil {
		return sub, errors.New("its URL is not one that can be fetched")
	}
	sub.indirect, sub.access = true, o.access
	if err := sub.checkAccess(); err != nil {
		return sub, err
	}
	return sub.with(o.credential)
}

// resolveRelative works as git does, but never climbs into the host's name.
func resolveRelative(base, relative string) string {
	host, path := "", base
	if scheme, rest, ok := strings.Cut(base, "://"); ok {
		authority, rest, _ := strings.Cut(rest, "/")
		host, path = scheme+"://"+authority, "/"+rest
	} else if !filepath.IsAbs(base) {
		host, path = splitSCP(base)
		host += ":"
	}
	return host + filepath.Join(path, relative)
}

// identity is the same for all origins that can share a store. A store cannot be deepened or
// change its hash function, so a local source that does gets a new one.
func (o origin) identity() string {
	if o.local == nil {
		return o.public
	}
	shallow, _ := os.ReadFile(filepath.Join(o.local.CommonDir, "shallow"))
	return o.local.CommonDir + "\x00" + string(o.local.Format) + string(shallow)
}

// redact returns err's message without o's credentials.
func (o origin) redact(err error) string {
	message := strings.ReplaceAll(err.Error(), o.address, o.public)
	for _, secret := range o.secrets {
		if secret != "" {
			message = strings.ReplaceAll(message, secret, "***")
		}
	}
	return message
}

// userError turns a failure into one that users may see.
func (o origin) userError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || api.HasCode(err, api.CodeRepository) {
		return err
	}
	return repoError("%s: %s", o.public, o.redact(err))
}
