package gitwork

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
	"godel.dev/godel/pkg/api"
)

// require makes sure that the repository has the commits that the work builds on.
func (p *puller) require(ctx context.Context, commits []string) error {
	if len(commits) == 0 {
		return nil
	}
	found, err := p.git.Lookup(ctx, commits...)
	i := slices.Index(found, "")
	if i < 0 {
		return err
	}
	missing := fmt.Sprintf("%s does not have commit %s, which the sandbox started from", p.Repo, commits[i])
	if p.CopySource == nil {
		return api.Errorf(api.CodeRepository, "%s: fetch it first, then pull again", missing)
	}
	if err := p.fetchFromCopy(ctx, commits); err != nil {
		return api.Errorf(api.CodeRepository, "%s: fetch it first, then pull again. The sandbox's copy was of no use: %v", missing, err)
	}
	p.notef("The repository did not have commit %.12s, which the sandbox started from, so that was fetched too.", commits[i])
	return nil
}

// fetchFromCopy uses nothing of the copy but objects, which git checks, and the list of shallow commits.
func (p *puller) fetchFromCopy(ctx context.Context, commits []string) error {
	dir, err := os.MkdirTemp("", "godel-source-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	copied, source := filepath.Join(dir, "copy"), filepath.Join(dir, "source")
	shallow, err := p.CopySource(ctx, copied)
	if err != nil {
		return err
	}
	files := map[string]string{"HEAD": commits[0] + "\n", "config": p.format.Config(true), "refs/": "", "objects/pack/": ""}
	if ids := slices.DeleteFunc(strings.Fields(shallow), func(id string) bool { return !git.IsID(id) }); len(ids) > 0 {
		files["shallow"] = lines(ids)
	}
	if err := git.WriteFiles(source, files); err != nil {
		return err
	}
	if err := moveObjects(copied, filepath.Join(source, "objects")); err != nil {
		return err
	}
	runner := p.git.WithConfig("protocol.version=2", "protocol.file.allow=always", "fetch.fsckObjects=true")
	for _, check := range harmless {
		runner = runner.WithConfig("fetch.fsck." + check + "=ignore")
	}
	return runner.Run(ctx, append([]string{"fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-auto-gc", "--update-shallow", source}, commits...)...)
}

// moveObjects leaves behind links, and files such as alternates, which would lead git elsewhere.
func moveObjects(from, to string) error {
	return filepath.WalkDir(from, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		name := strings.TrimPrefix(path, from+"/")
		isPack := filepath.Dir(name) == "pack" && slices.Contains([]string{".pack", ".idx"}, filepath.Ext(name))
		if !isPack && !git.IsID(strings.Replace(name, "/", "", 1)) {
			return nil
		}
		return errors.Join(os.MkdirAll(filepath.Join(to, filepath.Dir(name)), 0o700), os.Rename(path, filepath.Join(to, name)))
	})
}
