package api

import (
	"path"
	"slices"
	"strings"
)

// RepoAccess is which repositories a team may have a node read, with the node's own rights.
type RepoAccess struct {
	Roots []string `json:"roots,omitempty"`
	URLs  []string `json:"urls,omitempty"`
	// Images is set only for a template's build.
	Images []string `json:"images,omitempty"`
}

// Check judges a repository by its name alone; a node resolves links in a path and checks again. A
// nil RepoAccess allows everything.
func (a *RepoAccess) Check(repo string) error {
	switch {
	case a == nil || repo == "":
		return nil
	case strings.HasPrefix(repo, "/"):
		if slices.ContainsFunc(a.Roots, func(root string) bool { return continues(path.Clean(repo), path.Clean(root)) }) {
			return nil
		}
		return FieldErrorf(CodeForbidden, "repo", "%.200s is not under one of the team's repo_roots", repo)
	case IsLocalRepo(repo):
		return FieldErrorf(CodeForbidden, "repo", "name a repository on the host by its path, under one of the team's repo_roots")
	}
	// A server could read any of these as a way out of the allowed prefix.
	plain := !strings.Contains(repo, "..") && !strings.ContainsAny(repo, `%\?#`)
	if plain && slices.ContainsFunc(a.URLs, func(prefix string) bool { return continues(strings.TrimSuffix(repo, ".git"), urlPrefix(prefix)) }) {
		return nil
	}
	return FieldErrorf(CodeForbidden, "repo", "%.200s is not under one of the team's repo_urls", repo)
}

// CheckImage is Check for a template's image.
func (a *RepoAccess) CheckImage(image string) error {
	switch local, isLocal := ImagePath(image); {
	case a == nil || image == "":
		return nil
	case isLocal && a.Check(local) != nil:
		return FieldErrorf(CodeForbidden, "image", "%.200s is not under one of the team's repo_roots", local)
	case isLocal:
		return nil
	}
	if !strings.Contains(image, "..") && slices.ContainsFunc(a.Images, func(prefix string) bool {
		return prefix == "*" || continues(image, urlPrefix(prefix)) || (strings.Contains(prefix, "/") || !strings.Contains(image, "/")) &&
			(strings.HasPrefix(image, prefix+":") || strings.HasPrefix(image, prefix+"@"))
	}) {
		return nil
	}
	return FieldErrorf(CodeForbidden, "image", "%.200s is not under one of the team's images", image)
}

func urlPrefix(prefix string) string {
	return strings.TrimSuffix(strings.TrimSuffix(prefix, "/*"), ".git")
}

// continues reports whether name is prefix, or prefix and more after a separator.
func continues(name, prefix string) bool {
	rest, found := strings.CutPrefix(name, prefix)
	return found && (rest == "" || rest[0] == '/' || strings.HasSuffix(prefix, "/") || (strings.HasSuffix(prefix, ":") && !strings.Contains(prefix, "/")))
}

// CheckEntry refuses a caller without the host grant the inside of a sandbox that reaches the host.
func (c Caller) CheckEntry(sandbox *Sandbox) error {
	if !c.Host && (sandbox.HostAccess || sandbox.Isolation == IsolationNone) {
		return Errorf(CodeForbidden, "sandbox %s reaches the host, so entering it needs the host grant", sandbox.ID)
	}
	return nil
}
