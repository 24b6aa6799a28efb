package gitcache

import (
	"cmp"
	"maps"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/workspace/fsmonitor"
	"godel.dev/godel/internal/workspace/git"
)

// lfsConfig lets a checkout of another commit go on without a network, leaving pointers.
const lfsConfig = `[filter "lfs"]
	clean = git-lfs clean -- %f
	smudge = git-lfs smudge -- %f
	process = git-lfs filter-process
	required = true
[lfs]
	skipdownloaderrors = true
`

// commonFiles returns what the git directories of a checkout and of its submodules both hold,
// apart from the index.
func (c *Cache) commonFiles(of content, format git.Format, remotesConfig, store string) map[string]string {
	var config configText
	config.WriteString(format.Config(false) + remotesConfig)
	for _, sub := range of.Submodules {
		config.section("submodule", sub.Name, "active", "true", "url", append(sub.Remotes.named("origin").URLs, sub.self(store))[0])
	}
	if c.hasLFS {
		config.WriteString(lfsConfig)
	}
	files := map[string]string{
		"HEAD": of.Commit + "\n", "config": config.String(), "refs/heads/": "", "hooks/": "", "info/": "",
		"objects/info/alternates": filepath.Join(store, "objects") + "\n",
	}
	if len(of.Shallow) > 0 {
		files["shallow"] = lines(of.Shallow)
	}
	return files
}

// gitDirFiles returns the checkout's .git, without the index and the submodules. It leaves room
// for a branch, if one is named.
func (k *Checkout) gitDirFiles(store, branch string) map[string]string {
	v, of := k.view, k.resolved.Content
	of.Shallow = sortedSet(of.Shallow, v.Shallow)
	files := k.repo.cache.commonFiles(of, v.Format, v.Remotes.config(selfURL(k.from.public, store, ""))+v.upstreamConfig(), store)
	if isMonitored(of, store) {
		files["config"] += fsmonitor.Include
	}
	files["info/exclude"] = v.Exclude
	if v.Attributes != "" {
		files["info/attributes"] = v.Attributes
	}
	if of.Commit == "" {
		maps.Copy(files, branchFiles(cmp.Or(v.Default, "main"), ""))
	}
	refs := v.checkoutRefs()
	for symref, target := range v.checkoutSymrefs(refs) {
		files[symref] = "ref: " + target + "\n"
	}
	maps.DeleteFunc(refs, func(ref, _ string) bool { return git.Nested(ref, branchRefs+branch) })
	files["packed-refs"] = v.packRefs(refs)
	// Not packed, so that a layer above can hide it.
	if tip := v.Refs[branchRefs+v.Default]; tip != "" && !git.Nested(branch, v.Default) {
		files[branchRefs+v.Default] = tip + "\n"
	}
	return files
}

// branchLayerFiles are branchFiles, its own patterns to ignore, and the packed refs if one of those is in the branch's way.
func (k *Checkout) branchLayerFiles(branch string) map[string]string {
	files := branchFiles(branch, k.Commit())
	if k.exclude != "" {
		files["info/exclude"] = k.exclude + k.view.Exclude
	}
	for ref := range k.view.Refs {
		if name, isBranch := strings.CutPrefix(ref, branchRefs); isBranch && git.Nested(name, branch) {
			files["packed-refs"] = k.gitDirFiles(git.StoreMount, branch)["packed-refs"]
			break
		}
	}
	return files
}

func branchFiles(branch, commit string) map[string]string {
	files := map[string]string{"HEAD": "ref: refs/heads/" + branch + "\n"}
	if commit != "" {
		files["refs/heads/"+branch] = commit + "\n"
	}
	return files
}
