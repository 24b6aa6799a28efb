package project

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

const (
	approvalsVersion = 1
	// keptApprovals is enough for the branches that somebody moves between.
	keptApprovals = 32

	inVM, inJail = "isolation: vm", "isolation: process"
)

// Approvals is what the user has allowed one repository's file. It lies outside the repository.
type Approvals struct {
	Version    int    `json:"version"`
	Repository string `json:"repository"`
	// Sets were each approved as a whole, the latest last. They are not added up, since a secret from one and a
	// host from another may be a way out that nobody has seen.
	Sets [][]string `json:"sets"`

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
	if json.Unmarshal(content, a) != nil {
		// The user is asked again.
		a.Sets = nil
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
		return !slices.ContainsFunc(items, func(item string) bool { return !slices.Contains(set, item) })
	}
	if len(items) == 0 || slices.ContainsFunc(a.Sets, covers) {
		return nil
	}
	return items
}

// InLatest reports whether the latest approval has an item.
func (a *Approvals) InLatest(item string) bool {
	return len(a.Sets) > 0 && slices.Contains(a.Sets[len(a.Sets)-1], item)
}

// Add approves the items together.
func (a *Approvals) Add(items []string) error {
	a.Sets = append(a.Sets[max(len(a.Sets)-keptApprovals+1, 0):], items)
	content, _ := json.Marshal(a)
	if err := os.MkdirAll(filepath.Dir(a.path), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(a.path, content)
}

// Revoke takes back all of them.
func (a *Approvals) Revoke() error { return os.RemoveAll(a.path) }
