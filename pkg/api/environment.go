package api

// BuildCheckout is the repository in which a template's set-up runs, and what that needs of the host. What the
// set-up leaves in the workspace then lies under the checkout of each sandbox that has the template and a repo.
// The fields are as in a Spawn.
type BuildCheckout struct {
	Repo       string   `json:"repo"`
	Ref        string   `json:"ref,omitempty"`
	WorkTree   bool     `json:"work_tree,omitempty"`
	RepoSecret string   `json:"repo_secret,omitempty"`
	Mount      []string `json:"mount,omitempty"`
	Tool       []string `json:"tool,omitempty"`
	Copy       []string `json:"copy,omitempty"`
	// Isolation and Nested are for the build.
	Isolation Isolation `json:"isolation,omitempty"`
	Nested    bool      `json:"nested,omitempty"`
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
	spawn.Mount, spawn.Tool, spawn.Copy, spawn.Isolation, spawn.Nested = c.Mount, c.Tool, c.Copy, c.Isolation, c.Nested
	return spawn.Validate()
}
