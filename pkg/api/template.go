package api

import (
	"path"
	"strconv"
	"strings"
	"time"
)

// MaxWarmPool bounds a template's pool on each node.
const MaxWarmPool = 64

// ScratchImage is the image with no files.
const ScratchImage = "scratch"

// Recipe is how a template is built.
type Recipe struct {
	Name string `json:"name"`
	// Image is a registry's reference, or the absolute path of an OCI layout or a `docker save` file on
	// the node. Without one the template shows the host's system folders.
	Image string `json:"image,omitempty"`
	// From is another of the team's templates to build on, in place of Image.
	From string `json:"from,omitempty"`
	// Setup are shell commands, run once and in order.
	Setup []string `json:"setup,omitempty"`
	// Command is an argv to run in place of Setup, for which the image needs no shell. It starts in "/".
	Command []string `json:"command,omitempty"`
	// Config takes the place of the image's when the build has ended.
	Config *ImageConfig `json:"config,omitempty"`
	// Cache makes the template a step of a larger build. Its name stands for its recipe, lists leave it out, and
	// it expires when no build has asked for it for Retention.
	Cache bool `json:"cache,omitempty"`
	// Stdin keeps the build's input open, so that Setup can wait for what the caller sends.
	Stdin bool `json:"stdin,omitempty"`
	// User is as in a Spawn, for the build and its sandboxes. Note is kept for the caller.
	User string            `json:"user,omitempty"`
	Note map[string]string `json:"note,omitempty"`
	// Env is laid over the image's.
	Env map[string]string `json:"env,omitempty"`
	// Allow has network rules for its sandboxes and its build. SetupAllow and SetupSecret are for the build alone.
	Allow       []string `json:"allow,omitempty"`
	SetupAllow  []string `json:"setup_allow,omitempty"`
	SetupSecret []string `json:"setup_secret,omitempty"`
	// Resources are the defaults of its sandboxes, and the limits of its build.
	Resources
	WarmPool int `json:"warm_pool,omitempty"`
}

// ImageConfig is how an image wants its commands run.
type ImageConfig struct {
	// User is USER or USER:GROUP, each a name or a number. Files keep their owners when it changes.
	User    string            `json:"user,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Workdir string            `json:"workdir,omitempty"`
	// The rest is for a Dockerfile or a devcontainer that builds on the image. A recipe cannot set it.
	Shell        []string `json:"shell,omitempty"`
	OnBuild      []string `json:"on_build,omitempty"`
	Architecture string   `json:"architecture,omitempty"`
	RemoteUser   string   `json:"remote_user,omitempty"`
}

func (c *ImageConfig) validate() error {
	switch {
	case c == nil:
		return nil
	case c.Workdir != "" && !path.IsAbs(c.Workdir):
		return Invalidf("config", "the workdir %.80q is not an absolute path", c.Workdir)
	case len(c.Shell)+len(c.OnBuild)+len(c.Architecture)+len(c.RemoteUser) > 0:
		return Invalidf("config", "only user, env and workdir can be set")
	}
	return firstError(validateLine("config", c.User, MaxNameSize), validateLine("config", c.Workdir, MaxPathSize), validateEnv(c.Env))
}

// NewTemplate asks for a template's next version, unless the latest has the same recipe.
type NewTemplate struct {
	Recipe
	// Rebuild builds it all the same.
	Rebuild bool `json:"rebuild,omitempty"`
	// Backend and Isolation are as in a Spawn, for the build alone. A Checkout has its own.
	Backend   string    `json:"backend,omitempty"`
	Isolation Isolation `json:"isolation,omitempty"`
	// Checkout has Setup run in a repository. It is no part of the recipe, so another commit alone builds nothing.
	Checkout *BuildCheckout `json:"checkout,omitempty"`
}

// Validate returns an *Error that names the first field at fault.
func (t *NewTemplate) Validate() error {
	if t.Isolation == IsolationNone {
		return Invalidf("isolation", "a template needs more than isolation none")
	}
	return firstError(t.Recipe.Validate(), (&Spawn{Backend: t.Backend, Isolation: t.Isolation}).Validate())
}

// Validate returns an *Error that names the first field at fault.
func (r *Recipe) Validate() error {
	errs := []error{validateName("name", r.Name), validateLine("image", r.Image, MaxPathSize), r.Config.validate(),
		(&Spawn{Command: r.Command, Secret: r.SetupSecret, Env: r.Env, Resources: r.Resources, User: r.User, Note: r.Note}).Validate()}
	for _, command := range r.Setup {
		errs = append(errs, validateArgument("setup", command))
	}
	switch local, isLocal := ImagePath(r.Image); {
	case r.Name == DefaultTemplate:
		return Invalidf("name", "%q is the host's own template; choose another name", r.Name)
	case r.From != "" && r.Image != "":
		return Invalidf("from", "a template has its own image, so leave out image")
	case len(r.Command) > 0 && len(r.Setup) > 0:
		return Invalidf("command", "it takes the place of setup, so leave out one of them")
	case r.WarmPool < 0 || r.WarmPool > MaxWarmPool:
		return Invalidf("warm_pool", "%d is not between 0 and %d", r.WarmPool, MaxWarmPool)
	case isLocal && !path.IsAbs(local):
		return Invalidf("image", "%.80q needs an absolute path", r.Image)
	}
	return firstError(errs...)
}

// ImagePath returns the path, with any ":tag", of an image that lies on the node's host.
func ImagePath(image string) (string, bool) {
	for _, transport := range []string{"oci:", "docker-archive:"} {
		if local, found := strings.CutPrefix(image, transport); found {
			return local, true
		}
	}
	return image, strings.HasPrefix(image, "/")
}

// Template is one version of a template. Every template fact carries it whole.
type Template struct {
	Recipe
	Team    string   `json:"team"`
	Version int      `json:"version"`
	State   Progress `json:"state"`
	// Build is the job that builds it, whose logs are the build's.
	Build string `json:"build"`
	// Snapshot is where its files are kept.
	Snapshot  string    `json:"snapshot,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	// ExpiresAt is set for a Cache whose build has ended.
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	Error     *Error    `json:"error,omitempty"`
	// Reused is only in the answer to a NewTemplate, and says that it started no build.
	Reused bool `json:"reused,omitempty"`
}

// Ref names exactly this version.
func (t *Template) Ref() string { return t.Name + ":" + strconv.Itoa(t.Version) }

// BuildProgress is a line about the fetching of a build's image.
type BuildProgress struct {
	Message string `json:"message"`
}
