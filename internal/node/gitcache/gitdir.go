package gitcache

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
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

var configEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// quote makes any text one value or subsection name in a configuration file.
func quote(text string) string { return `"` + configEscaper.Replace(text) + `"` }

// commonFiles returns what the git directories of a checkout and of its submodules both hold,
// apart from the index.
func (c *Cache) commonFiles(of content, format git.Format, url, store string) map[string]string {
	var config strings.Builder
	config.WriteString(format.Config(false))
	fmt.Fprintf(&config, "[remote \"origin\"]\n\turl = %s\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n", quote(url))
	for _, sub := range of.Submodules {
		fmt.Fprintf(&config, "[submodule %s]\n\tactive = true\n\turl = %s\n", quote(sub.Name), quote(sub.URL))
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
	files := k.repo.cache.commonFiles(of, v.Format, k.from.public, store)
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
	// Branches sort before tags, both before and after they are renamed.
	var packed strings.Builder
	packed.WriteString("# pack-refs with: peeled fully-peeled sorted \n")
	for _, ref := range slices.Sorted(maps.Keys(v.Refs)) {
		id := v.Refs[ref]
		if name, ok := strings.CutPrefix(ref, "refs/heads/"); ok {
			ref = "refs/remotes/origin/" + name
		}
		fmt.Fprintln(&packed, id, ref)
		if peeled := v.Peeled[id]; peeled != "" {
			fmt.Fprintln(&packed, "^"+peeled)
		}
	}
	files["packed-refs"] = packed.String()
	if tip := v.Refs["refs/heads/"+v.Default]; tip != "" {
		files["refs/remotes/origin/HEAD"] = "ref: refs/remotes/origin/" + v.Default + "\n"
		files["config"] += fmt.Sprintf("[branch %s]\n\tremote = origin\n\tmerge = %s\n", quote(v.Default), quote("refs/heads/"+v.Default))
		// Not packed, so that a layer above can hide it.
		if !git.Nested(branch, v.Default) {
			files["refs/heads/"+v.Default] = tip + "\n"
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
