package hostenv

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// CheckTrees refuses a workspace that does not fit its instance.
func CheckTrees(shape driver.Shape, workspace driver.Workspace) error {
	for path := range workspace.Trees {
		if !slices.Contains([]string{"/", api.Workspace, driver.HomePath, driver.TempPath, driver.StoreMount}, path) &&
			(shape.Image || !slices.Contains(driver.SystemPaths, path)) {
			return fmt.Errorf("a sandbox cannot have a tree at %s", path)
		}
	}
	switch {
	case shape.Image && workspace.Trees["/"] == nil:
		return errors.New("an instance needs a tree for / if it was created for an image")
	case workspace.Checkout != nil && workspace.Trees[api.Workspace] != nil:
		return errors.New("a workspace cannot be both a checkout and a tree")
	}
	return nil
}

// HasSystem reports whether a sandbox on the default template begins with changes outside its own folders.
func HasSystem(layers map[string][]string) bool {
	return len(layers["/"]) > 0 || slices.ContainsFunc(driver.SystemPaths, func(path string) bool { return len(layers[path]) > 0 })
}

// OpenedPaths are the driver.SystemPaths that get an overlay, for a sandbox that begins with those layers. On
// most hosts the others are links into /usr, or missing.
func OpenedPaths(layers map[string][]string) []string {
	return slices.DeleteFunc(slices.Clone(driver.SystemPaths), func(path string) bool {
		info, err := os.Lstat(path)
		return IsSystemPath(path) && (err != nil || !info.IsDir()) && (err == nil || len(layers[path]) == 0)
	})
}

// StoreOf returns the host's folder with the repository's objects, or "".
func StoreOf(ctx context.Context, workspace driver.Workspace) (string, error) {
	tree := workspace.Trees[driver.StoreMount]
	switch {
	case workspace.Checkout != nil:
		return workspace.Checkout.Store(), nil
	case tree == nil:
		return "", nil
	}
	layers, err := tree.Layers(ctx)
	if err != nil {
		return "", err
	}
	if len(layers) != 1 {
		return "", fmt.Errorf("the tree for %s has %d layers instead of one", driver.StoreMount, len(layers))
	}
	return layers[0], nil
}

// CheckShape refuses an image that no jail can have.
func CheckShape(shape driver.Shape) error {
	switch {
	case !shape.Image:
		return nil
	case shape.Isolation == api.IsolationNone:
		return api.FieldErrorf(api.CodeUnsupported, "isolation", "with isolation none the root is the host's and cannot be an image; ask for isolation process")
	case min(shape.User, shape.Group) < 0 || max(shape.User, shape.Group) > math.MaxInt32:
		return api.Invalidf("user", "%d:%d is outside the ids from 0 to %d", shape.User, shape.Group, math.MaxInt32)
	}
	return nil
}

// Account is who runs the commands.
func Account(shape driver.Shape) jail.Account {
	if shape.Image {
		return jail.Account{User: shape.User, Group: shape.Group}
	}
	return jail.Account{User: jail.UserID, Group: jail.UserID}
}
