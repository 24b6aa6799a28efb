package project

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

const (
	approvalsVersion = 1
	// keptApprovals is enough for the branches that somebody moves between.
	keptApprovals = 32

	// cloneFile, in the git folder, tells a repository from a later one at the same path.
	cloneFile = "godel-clone"

	inVM, inJail = "isolation: vm", "isolation: process"
)

// Approvals is what the user has allowed one repository's file. It lies outside the repository.
type Approvals struct {
	Version    int    `json:"version"`
	Repository string `json:"repository"`
	// Sets were each approved as a whole, the latest last. They are not added up, since a secret from one and a
	// host from another may be a way out that nobody has seen.
	Sets [][]string `json:"sets"`

	// Clone is the content of the repository's cloneFile.
	Clone string `json:"clone"`

	project *Project
	path    string
}

// Approvals reads those of the project from a folder of the user's.
func (p *Project) Approvals(dir string) (*Approvals, error) {
	name := fmt.Sprintf("%x.json", sha256.Sum256([]byte(p.Home())))
	a := &Approvals{Version: approvalsVersion, Repository: p.Home(), project: p, path: filepath.Join(dir, name)}
	content, err := os.ReadFile(a.path)
	if errors.Is(err, fs.ErrNotExist) {
		return a, nil
	} else if err != nil {
		return nil, err
	}
	if clone, _ := os.ReadFile(filepath.Join(p.CommonDir, cloneFile)); json.Unmarshal(content, a) != nil || a.Clone != string(clone) {
		// The user is asked again.
		a.Sets, a.Clone = nil, ""
	}
	if a.Version > approvalsVersion {
		return nil, fmt.Errorf("%s was written by a newer Godel", a.path)
	}
	return a, nil
}

// Asked returns the items that need approval, or nil if they have it.
func (a *Approvals) Asked(items []string) []string {
	// A file that no longer asks for a VM has changed too.
	if p := a.project; a.InLatest(inVM) && cmp.Or(p.Isolation, api.IsolationProcess) == api.IsolationProcess && !p.ownIsolation {
		items = append(slices.Clip(items), inJail)
	}
	covers := func(set []string) bool {
		return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(set, item) }) &&
			!slices.ContainsFunc(set, func(item string) bool { return a.isCondition(item, items) && !slices.Contains(items, item) })
	}
	if len(items) == 0 || slices.ContainsFunc(a.Sets, covers) {
		return nil
	}
	return items
}

// isCondition reports whether an item narrowed the approval that it was part of, as far as that concerns the others.
func (a *Approvals) isCondition(item string, others []string) bool {
	key, value, _ := strings.Cut(item, ": ")
	if strings.HasSuffix(key, "allow") && strings.HasPrefix(value, "!") {
		return slices.ContainsFunc(others, func(other string) bool { return strings.HasPrefix(strings.TrimPrefix(other, "setup_"), "allow: ") })
	}
	return item == inVM && !a.project.ownIsolation
}

// InLatest reports whether the latest approval has an item.
func (a *Approvals) InLatest(item string) bool {
	return len(a.Sets) > 0 && slices.Contains(a.Sets[len(a.Sets)-1], item)
}

// Add approves the items together.
func (a *Approvals) Add(items []string) error {
	a.Sets = append(a.Sets[max(len(a.Sets)-keptApprovals+1, 0):], items)
	if a.Clone == "" {
		// A repository that cannot be written to is known by its path alone.
		marker := filepath.Join(a.project.CommonDir, cloneFile)
		if file, err := os.OpenFile(marker, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644); err == nil {
			_, err = file.WriteString(rand.Text())
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
		}
		clone, _ := os.ReadFile(marker)
		a.Clone = string(clone)
	}
	content, _ := json.Marshal(a)
	if err := os.MkdirAll(filepath.Dir(a.path), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(a.path, content)
}

// Revoke takes back all of them.
func (a *Approvals) Revoke() error { return os.RemoveAll(a.path) }
