package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const (
	// unnamedPrefix starts the name of a snapshot that was given none. Without one it would expire.
	unnamedPrefix = "e2b-snapshot-"
	tagSeparator  = "--"
)

func snapshotName(ref string) string {
	name, tag := splitRef(ref)
	if tag == defaultTag {
		return name
	}
	return name + tagSeparator + nativeName(tag)
}

func describeSnapshot(snapshot api.Snapshot) e2bwire.Snapshot {
	name, tag, _ := strings.Cut(cmp.Or(snapshot.Name, snapshot.ID), tagSeparator)
	described := e2bwire.Snapshot{SnapshotID: name + ":" + cmp.Or(tag, defaultTag), Names: []string{}}
	if snapshot.Name != "" && !strings.HasPrefix(name, unnamedPrefix) {
		described.Names = []string{described.SnapshotID}
	}
	return described
}

func (c *call) snapshot() error {
	change, _, err := c.change()
	if err != nil {
		return err
	}
	wanted := api.NewSnapshot{Name: snapshotName(cmp.Or(change.Name, unnamedPrefix+rand.Text()[:16])), FilesOnly: isOff(change.Memory)}
	if _, err := c.godel.Template(c.ctx, c.team(), wanted.Name); err == nil {
		return api.FieldErrorf(api.CodeConflict, "name", "a template is named %s", wanted.Name)
	}
	taken, err := c.godel.CreateSnapshotAs(c.ctx, c.sandbox.ID, wanted)
	if api.HasCode(err, api.CodeConflict) {
		taken, err = c.replaceSnapshot(context.WithoutCancel(c.ctx), wanted)
	}
	if err != nil {
		return err
	}
	return c.reply(http.StatusCreated, describeSnapshot(taken))
}

// replaceSnapshot gives up the one that has the name only after the new content has been stored.
func (c *call) replaceSnapshot(ctx context.Context, wanted api.NewSnapshot) (api.Snapshot, error) {
	trial, err := c.godel.CreateSnapshotAs(ctx, c.sandbox.ID, api.NewSnapshot{FilesOnly: wanted.FilesOnly})
	if err != nil {
		return trial, err
	}
	if err := c.godel.RemoveSnapshot(ctx, c.team(), wanted.Name); err != nil {
		return trial, err
	}
	taken, err := c.godel.CreateSnapshotAs(ctx, c.sandbox.ID, wanted)
	if err != nil {
		return taken, err
	}
	// One that is left behind expires.
	_ = c.godel.RemoveSnapshot(ctx, "", trial.ID)
	return taken, nil
}

func (c *call) listSnapshots() error {
	filter := client.SnapshotFilter{Team: c.team()}
	if id := c.query("sandboxID"); id != "" {
		filter.Sandbox = cmp.Or(nativeID(id), "-")
	}
	all, err := c.godel.Snapshots(c.ctx, filter)
	if err != nil {
		return err
	}
	name := snapshotName(c.query("name"))
	all = slices.DeleteFunc(all, func(snapshot api.Snapshot) bool {
		named := name == "" || snapshot.Name == name || strings.HasPrefix(snapshot.Name, name+tagSeparator)
		return !named || snapshot.Occasion != api.ForRequest || snapshot.State != api.Ready
	})
	if all, err = page(c, all, func(snapshot api.Snapshot) string { return sortable(snapshot.CreatedAt) + snapshot.ID }, false); err != nil {
		return err
	}
	listed := make([]e2bwire.Snapshot, len(all))
	for index, snapshot := range all {
		listed[index] = describeSnapshot(snapshot)
	}
	return c.reply(http.StatusOK, listed)
}
