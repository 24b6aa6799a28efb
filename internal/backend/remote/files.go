package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/guest/remoteguest"
	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// Layout is what a sandbox was given. Its driver keeps it, as JSON, for as long as the instance.
type Layout struct {
	// Lower has the node's folders of which each tree began as a copy, topmost first.
	Lower map[string][]string `json:"lower,omitempty"`
	// Store is the node's folder with the repository's objects.
	Store string `json:"store,omitempty"`
	// RootFolders are the top folders of an image's root that are the sandbox's own.
	RootFolders []string `json:"root_folders,omitempty"`
	// WholeRoot says that all of the root is.
	WholeRoot bool `json:"whole_root,omitempty"`
	// Usage is how many bytes the trees took when they were new.
	Usage int64 `json:"usage,omitempty"`
	// Owned says that the files were given their owners.
	Owned bool `json:"owned,omitempty"`
}

// excludedFromRoot are the other trees, and what a container's runtime provides.
var excludedFromRoot = []string{
	"proc", "sys", "dev", "run", "etc/hosts", "etc/hostname", "etc/resolv.conf", api.Workspace[1:], driver.HomePath[1:], driver.TempPath[1:],
}

// CanOwn reports whether a top folder of an image can be one of Layout.RootFolders.
func CanOwn(name string) bool { return !slices.Contains(excludedFromRoot, name) }

func (g *Guest) place(tree string) string { return cmp.Or(g.Places[tree], tree) }

func (g *Guest) part(layout Layout, tree string) overlaystream.Part {
	part := overlaystream.Part{Dir: g.place(tree), Sticky: tree == driver.TempPath}
	if tree == "/" && layout.WholeRoot {
		part.Except = append([]string{OwnFolder[1:]}, excludedFromRoot...)
	} else if tree == "/" {
		part.Only, part.Except = append([]string{}, layout.RootFolders...), excludedFromRoot
	}
	return part
}

func (l Layout) trees() []string {
	trees := []string{api.Workspace, driver.HomePath, driver.TempPath}
	if l.Lower["/"] != nil {
		trees = append(trees, "/")
	}
	return trees
}

func (g *Guest) parts(layout Layout) (parts []overlaystream.Part) {
	for _, tree := range layout.trees() {
		parts = append(parts, g.part(layout, tree))
	}
	return parts
}

// send copies layers, bottom first. They are of that tree, or if it is nil have no other owners.
func (g *Guest) send(ctx context.Context, part overlaystream.Part, layers []string, tree driver.Tree) error {
	owners, err := driver.OwnersOf(ctx, tree)
	if err != nil {
		return err
	}
	for _, layer := range slices.Backward(layers) {
		source := overlaystream.Part{Dir: layer, Only: part.Only, Except: part.Except}
		source.OwnershipOf = func(place string, _ *unix.Stat_t) driver.Ownership { return owners[path.Join(layer, place)] }
		request := remoteguest.Request{Operation: remoteguest.OpApply, Path: part.Dir}
		if _, err := g.transfer(ctx, request, func(to io.Writer) error { return source.Write(to, nil) }, io.Discard); err != nil {
			return fmt.Errorf("copying the sandbox's files: %w", err)
		}
	}
	return nil
}

// BindRoot copies those top folders of an image's root that are to be the sandbox's own. The rest
// of the root must be there by other means. It comes before Bind, and may do so in the pool.
func (g *Guest) BindRoot(ctx context.Context, layers, folders []string) (Layout, error) {
	layout := Layout{Lower: map[string][]string{"/": layers}, RootFolders: folders}
	return layout, g.send(ctx, g.part(layout, "/"), layers, nil)
}

// Bind does driver.Driver's Bind, except for volumes and a tree for "/". root is zero, or what
// BindRoot returned. dir is a folder on the node, which must stay as long as the Layout.
func (g *Guest) Bind(ctx context.Context, dir string, root Layout, workspace driver.Workspace) (Layout, driver.Binding, error) {
	layout, err := planLayout(ctx, dir, root, workspace)
	if err != nil {
		return layout, driver.Binding{}, err
	}
	if err := g.sendTrees(ctx, layout, workspace.Trees); err != nil {
		return layout, driver.Binding{}, err
	}
	var binding driver.Binding
	if layout.Store != "" {
		binding.Store = driver.StoreMount
	}
	if workspace.Checkout != nil {
		if err := g.refreshIndex(ctx); err != nil {
			return layout, binding, err
		}
	}
	marked, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpMark, Parts: g.parts(layout)})
	if err != nil {
		return layout, binding, err
	}
	layout.Usage, layout.Owned, binding.Env = marked.Usage, marked.Root, environment(marked)
	return layout, binding, g.setUpAccount(ctx, workspace, binding.Env["GIT_CONFIG_SYSTEM"])
}

// sendTrees copies every tree but the root, and then git's objects.
func (g *Guest) sendTrees(ctx context.Context, layout Layout, trees map[string]driver.Tree) error {
	for tree, layers := range layout.Lower {
		if tree == "/" {
			continue
		}
		if err := g.send(ctx, g.part(layout, tree), layers, trees[tree]); err != nil {
			return err
		}
	}
	if layout.Store == "" {
		return nil
	}
	return g.send(ctx, overlaystream.Part{Dir: driver.StoreMount}, []string{layout.Store}, nil)
}

// setUpAccount writes git's configuration, and links the user's name to the home folder.
func (g *Guest) setUpAccount(ctx context.Context, workspace driver.Workspace, systemGitConfig string) error {
	home := g.place(driver.HomePath)
	// A mount point is root's, and git refuses a repository in another user's folder.
	files := map[string]string{systemGitConfig: hostenv.ImageGitConfig("[safe]\n\tdirectory = *\n[include]\n\tpath = " + driver.HomePath + "/.gitconfig\n")}
	if workspace.GitConfig != "" {
		files[path.Join(home, ".gitconfig")] = workspace.GitConfig
	}
	for name, content := range files {
		if _, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpWrite, Path: name, Content: content}); err != nil {
			return err
		}
	}
	if workspace.User == "" {
		return nil
	}
	_, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpLink, Path: path.Join(path.Dir(home), workspace.User), Content: path.Base(home)})
	return err
}

func planLayout(ctx context.Context, dir string, root Layout, workspace driver.Workspace) (layout Layout, err error) {
	layout = Layout{Lower: map[string][]string{}, RootFolders: root.RootFolders, WholeRoot: root.WholeRoot}
	if layers := root.Lower["/"]; layers != nil {
		layout.Lower["/"] = layers
	}
	for name, tree := range workspace.Trees {
		if name != "/" && name != driver.StoreMount {
			if layout.Lower[name], err = tree.Layers(ctx); err != nil {
				return layout, err
			}
		}
	}
	if layout.Store, err = hostenv.StoreOf(ctx, workspace); err != nil || workspace.Checkout == nil {
		return layout, err
	}
	branch := filepath.Join(dir, "branch")
	layers, err := workspace.Checkout.Layers(ctx)
	if err != nil {
		return layout, err
	}
	layout.Lower[api.Workspace] = append([]string{branch}, layers...)
	return layout, workspace.Checkout.BranchLayer(branch, workspace.Branch)
}

// Environment is that of Bind's Binding, for a second guest on the same files.
func (g *Guest) Environment(ctx context.Context) (map[string]string, error) {
	marked, err := g.call(ctx, remoteguest.Request{Operation: remoteguest.OpMark})
	return environment(marked), err
}

// environment keeps the variables that the guest's image or machine gave it, but for a cluster's own.
func environment(marked remoteguest.Reply) map[string]string {
	env := map[string]string{"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG": "C.UTF-8"}
	for _, entry := range marked.Env {
		if name, value, _ := strings.Cut(entry, "="); name != "" && name != "HOSTNAME" && !strings.HasPrefix(name, "KUBERNETES_") {
			env[name] = value
		}
	}
	env["HOME"], env["PATH"], env["GIT_CONFIG_SYSTEM"] = driver.HomePath, driver.HomePath+"/.local/bin:"+env["PATH"], path.Join(marked.Dir, "gitconfig")
	return env
}

// refreshIndex tells git about the copies, or each `git status` would begin by reading them all.
// Where there is no git, nothing needs it.
func (g *Guest) refreshIndex(ctx context.Context) error {
	workspace := g.place(api.Workspace)
	return g.withTrialClient(ctx, map[string]string{"PATH": environment(remoteguest.Reply{})["PATH"]}, func(client *guestclient.Client) error {
		output, err := client.Exec(ctx, api.Exec{
			Command: []string{"git", "--git-dir=.git", "update-index", "-q", "--ignore-submodules", "--refresh"}, Workdir: workspace,
		})
		for err == nil {
			_, _, err = output.Next()
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
}

// stallTimeout is how long a guest may take over the next piece of its changes.
const stallTimeout = 5 * time.Minute

// Folders is driver.Snapshotter's. Only what has changed travels, of which disk is the sandbox's limit.
func (g *Guest) Folders(layout Layout, disk api.Size) (folders []driver.Folder) {
	for _, tree := range layout.trees() {
		request := remoteguest.Request{Operation: remoteguest.OpChanges, Parts: []overlaystream.Part{g.part(layout, tree)}}
		folders = append(folders, driver.Folder{Path: tree, Lower: layout.Lower[tree], OneUser: !layout.Owned, Stream: func(ctx context.Context) (io.ReadCloser, error) {
			changes, sending := io.Pipe()
			go func() {
				ctx, cancel := context.WithCancelCause(ctx)
				defer cancel(nil)
				bounded := &boundedWriter{sending, 2*int64(disk) + layout.Usage + int64(api.GiB), time.AfterFunc(stallTimeout, func() {
					cancel(api.Errorf(api.CodeTimeout, "the sandbox sent none of its files for %s", stallTimeout))
				})}
				defer bounded.timer.Stop()
				_, err := g.transfer(ctx, request, nil, bounded)
				sending.CloseWithError(err)
			}()
			return changes, nil
		}})
	}
	if layout.Store != "" {
		folders = append(folders, driver.Folder{Path: driver.StoreMount, Dir: layout.Store})
	}
	return folders
}

type boundedWriter struct {
	to    io.Writer
	left  int64
	timer *time.Timer
}

func (b *boundedWriter) Write(data []byte) (int, error) {
	if b.left -= int64(len(data)); b.left < 0 {
		return 0, api.Errorf(api.CodeTooLarge, "the sandbox sent more than its disk can hold")
	}
	defer b.timer.Reset(stallTimeout)
	return b.to.Write(data)
}

// DiskBreaches counts how often WatchDisk has found the files too large.
func (g *Guest) DiskBreaches() int { return int(g.diskBreaches.Load()) }

// WatchDisk sends a breach for the instance whenever its files have grown to more than limit above what
// it was given. It returns when ctx ends.
func (g *Guest) WatchDisk(ctx context.Context, instance string, layout Layout, limit api.Size, breaches chan<- driver.Breach) {
	request := remoteguest.Request{Operation: remoteguest.OpAwaitUsage, Parts: g.parts(layout), Limit: layout.Usage + int64(limit)}
	for ctx.Err() == nil {
		if _, err := g.call(ctx, request); err == nil {
			g.diskBreaches.Add(1)
			select {
			case breaches <- driver.Breach{Name: instance, Reason: api.ReasonDiskLimit}:
			case <-ctx.Done():
			}
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}
