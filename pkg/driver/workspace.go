package driver

import (
	"context"

	"godel.dev/godel/pkg/api"
)

// The paths under which a snapshot holds a sandbox's home and temporary files.
const (
	HomePath = "/home/agent"
	TempPath = "/tmp"
)

// SystemPaths are the trees that hold what a sandbox has changed in the default template's system folders.
var SystemPaths = []string{"/etc", "/var", "/opt", "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"}

// Workspace is what makes an instance one sandbox's own.
type Workspace struct {
	// Checkout is nil for an empty workspace.
	Checkout Checkout
	Branch   string
	// GitConfig is the text of a git configuration file, with the caller's name and email.
	GitConfig string
	// Mounts and Tools are as in api.Spawn.
	Mounts, Tools []string
	// Host says that the sandbox's owner has the host grant, and so may see the host's private folders.
	Host bool
	// User, if set, is a name under which /home must show the account's home too.
	User string
	// Trees are the files to start with, from a snapshot or a template, by their path inside: "/",
	// api.Workspace, StoreMount, HomePath or TempPath. Only a SystemOpener gets SystemPaths, or "/"
	// without an image. With a tree for api.Workspace, Checkout is nil.
	Trees map[string]Tree
	// Volumes are given only if the capability is declared.
	Volumes []VolumeMount
}

// Home is where the tree for HomePath lies. On the default template it is under the User's name, with a link
// at HomePath: a second mount would keep files from moving between it and the other trees.
func (w Workspace) Home(image bool) string {
	if w.User == "" || image {
		return HomePath
	}
	return "/home/" + w.User
}

// Checkout is a repository at one commit, cached on this node.
type Checkout interface {
	// Store is the folder with the repository's objects. Layers expect it at StoreMount.
	Store() string
	// Layers are the read-only folders of an overlay, topmost first. They are nested as a Tree's are.
	Layers(ctx context.Context) ([]string, error)
	// BranchLayer writes one more layer, which puts the workspace on a branch.
	BranchLayer(dir, branch string) error
	// Write makes a plain checkout, which uses Store where it is.
	Write(ctx context.Context, dir, branch string) error
}

// StoreMount is where a Checkout's layers look for its Store.
const StoreMount = "/run/godel/store"

// Binding is how a bound instance looks from inside.
type Binding struct {
	// Env is the template's environment.
	Env map[string]string
	// Store is the path of the Checkout's Store.
	Store string
}

// Tree is a folder's content, cached on this node.
type Tree interface {
	// Layers are the read-only folders of an overlay, topmost first. There may be none. StoreMount's
	// tree has exactly one. For the workspace, Workspace.Home and TempPath each ends in that path, and
	// the folders on that way hold nothing else. So all can be layers of one overlay of the root.
	Layers(ctx context.Context) ([]string, error)
	// Write makes a plain copy in a folder that is missing or empty. In it git finds its objects at
	// store, in place of StoreMount.
	Write(ctx context.Context, dir, store string) error
}

// VolumeMount shows a volume, which is created empty when it is first needed.
type VolumeMount struct {
	// ID is a name that no other volume has or will have.
	ID       string
	Path     string
	ReadOnly bool
	// Size bounds the volume's files.
	Size api.Size
}
