package api

import "slices"

// PathPrefixVariable has folders, with colons between them, that go before a sandbox's PATH.
const PathPrefixVariable = "GODEL_PATH_PREFIX"

// ProjectNote is the note in which a project's environment has the path of its repository.
const ProjectNote = "project"

// BuildCheckout is the repository in which a template's set-up runs, and what else this one build needs. What the
// set-up adds to the workspace then lies under the checkout of each sandbox that has the template and a repo.
// The fields are as in a Spawn.
type BuildCheckout struct {
	Repo       string    `json:"repo"`
	Ref        string    `json:"ref,omitempty"`
	WorkTree   bool      `json:"work_tree,omitempty"`
	RepoSecret string    `json:"repo_secret,omitempty"`
	Mount      []string  `json:"mount,omitempty"`
	Tool       []string  `json:"tool,omitempty"`
	Allow      []string  `json:"allow,omitempty"`
	Secret     []string  `json:"secret,omitempty"`
	Backend    string    `json:"backend,omitempty"`
	Isolation  Isolation `json:"isolation,omitempty"`
	Nested     bool      `json:"nested,omitempty"`
	Resources
}

// AddTo gives a build's spawn the checkout, if there is one.
func (c *BuildCheckout) AddTo(spawn *Spawn) error {
	switch {
	case c == nil:
		return nil
	case c.Repo == "":
		return Invalidf("checkout", "name the repo")
	case c.Isolation == IsolationNone:
		return Invalidf("isolation", "a template needs more than isolation none")
	}
	spawn.Repo, spawn.Ref, spawn.WorkTree, spawn.RepoSecret = c.Repo, c.Ref, c.WorkTree, c.RepoSecret
	spawn.Mount, spawn.Tool, spawn.Backend, spawn.Isolation, spawn.Nested = c.Mount, c.Tool, c.Backend, c.Isolation, c.Nested
	spawn.Allow, spawn.Secret, spawn.Resources = slices.Concat(spawn.Allow, c.Allow), slices.Concat(spawn.Secret, c.Secret), c.Or(spawn.Resources)
	// The spawn's variables may be sealed, and were checked with the recipe.
	checked := *spawn
	checked.Env = nil
	return checked.Validate()
}
