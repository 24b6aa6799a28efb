package e2b

import (
	"cmp"
	"context"
	"net/http"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
	"godel.dev/godel/services/gateway/internal/lease"
)

// Only a sandbox can reach a volume's files, so each call about them has one of its own, with this note.
const (
	helperNote = "e2b.volume.v1"
	helperPath = "/volume"
)

type volumeInfo struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
}

func (c *call) findVolume(matches func(api.Volume) bool) (api.Volume, error) {
	volumes, err := c.godel.Volumes(c.ctx, c.team())
	if index := slices.IndexFunc(volumes, matches); index >= 0 {
		return volumes[index], nil
	}
	return api.Volume{}, cmp.Or[error](err, api.Errorf(api.CodeNotFound, "the team has no such volume"))
}

func (c *call) pathsVolume() (api.Volume, error) {
	return c.findVolume(func(volume api.Volume) bool { return volume.ID == c.r.PathValue("volume") })
}

func (c *call) replyVolume(status int, volume api.Volume, err error) error {
	if err != nil {
		return err
	}
	return c.reply(status, volumeInfo{volume.ID, volume.Name, c.mint(forVolume, volume.ID, c.caller.Token)})
}

func (c *call) createVolume() error {
	var wanted volumeInfo
	if err := c.read(&wanted); err != nil {
		return err
	}
	name := nativeName(wanted.Name)
	if _, err := c.findVolume(func(volume api.Volume) bool { return volume.Name == name }); !api.HasCode(err, api.CodeNotFound) {
		return cmp.Or[error](err, api.FieldErrorf(api.CodeConflict, "name", "the team has a volume %s already", name))
	}
	volume, err := c.godel.CreateVolume(c.ctx, c.team(), api.NewVolume{Name: name})
	return c.replyVolume(http.StatusCreated, volume, err)
}

func (c *call) getVolume() error {
	volume, err := c.pathsVolume()
	return c.replyVolume(http.StatusOK, volume, err)
}

func (c *call) listVolumes() error {
	volumes, err := c.godel.Volumes(c.ctx, c.team())
	if err != nil {
		return err
	}
	listed := make([]volumeInfo, len(volumes))
	for index, volume := range volumes {
		listed[index] = volumeInfo{VolumeID: volume.ID, Name: volume.Name}
	}
	return c.reply(http.StatusOK, listed)
}

func (c *call) removeVolume() error {
	volume, err := c.pathsVolume()
	if err != nil {
		return err
	}
	return c.done(c.godel.RemoveVolume(c.ctx, c.team(), volume.Name))
}

func (s *Server) routeVolumes() {
	for route, serve := range map[string]func(c *call, path string) (int, any, error){
		"GET file": (*call).readVolumeFile, "PUT file": (*call).writeVolumeFile, "GET dir": (*call).listVolume, "POST dir": (*call).makeVolumeFolder,
		"GET path": (*call).statVolume, "PATCH path": (*call).changeVolumeEntry, "DELETE path": (*call).deleteVolumeEntry,
	} {
		s.control.Handle(strings.Replace(route, " ", " /volumecontent/{volume}/", 1), s.handle(func(c *call) error {
			status, body, err := c.inVolume(serve)
			if err != nil || status == 0 {
				return err
			}
			if status == http.StatusNoContent {
				return c.done(nil)
			}
			return c.reply(status, body)
		}))
	}
}

// inVolume has the helper gone before the client hears, which may remove the volume next.
func (c *call) inVolume(serve func(c *call, path string) (int, any, error)) (int, any, error) {
	subject, err := c.redeem(forVolume, strings.TrimPrefix(c.r.Header.Get("Authorization"), "Bearer "))
	if err != nil || subject != c.r.PathValue("volume") {
		return 0, nil, api.Errorf(api.CodeUnauthenticated, "the volume's token is missing, wrong or revoked")
	}
	volume, err := c.pathsVolume()
	if err != nil {
		return 0, nil, err
	}
	spawn := api.Spawn{Volume: []string{volume.Name + ":" + helperPath}, TTL: lease.TTL, NoQueue: true, Ephemeral: true, Note: map[string]string{helperNote: volume.ID}}
	c.sandbox.Sandbox, err = c.godel.Spawn(c.ctx, spawn, client.SpawnOptions{})
	if err != nil {
		return 0, nil, err
	}
	helper := c.sandbox.ID
	defer c.discard(helper)
	defer lease.Keep(c.ctx, func(ctx context.Context) { _, _ = c.godel.ChangeTTL(ctx, helper, api.ChangeTTL{TTL: lease.TTL}) })()
	return serve(c, helperPath+strings.TrimSuffix(path.Clean("/"+c.query("path")), "/"))
}

func volumeEntry(entry api.Entry) map[string]any {
	inside := cmp.Or(strings.TrimPrefix(entry.Path, helperPath), "/")
	kind := cmp.Or(map[api.FileKind]string{api.KindFile: "file", api.KindFolder: "directory", api.KindLink: "symlink"}[entry.Kind], "unknown")
	described := map[string]any{
		"name": path.Base(inside), "path": inside, "type": kind, "size": entry.Size, "mode": entry.Mode, "uid": entry.UID, "gid": entry.GID,
		"atime": entry.AccessedAt, "mtime": entry.ModifiedAt, "ctime": entry.ChangedAt,
	}
	if entry.Target != "" {
		described["target"] = entry.Target
	}
	return described
}

func (c *call) readVolumeFile(name string) (int, any, error) { return 0, nil, c.download(name) }

func (c *call) statVolume(name string) (int, any, error) {
	entry, err := c.godel.Stat(c.ctx, c.sandbox.ID, name)
	return http.StatusOK, volumeEntry(entry), err
}

func (c *call) listVolume(name string) (int, any, error) {
	depth, err := c.number("depth", 1)
	if err != nil {
		return 0, nil, err
	}
	entries, err := c.godel.ListFolder(c.ctx, c.sandbox.ID, name, int(max(depth, 1)))
	listed := make([]map[string]any, len(entries))
	for index, entry := range entries {
		listed[index] = volumeEntry(entry)
	}
	return http.StatusOK, listed, err
}

// created gives a new entry the owner and the mode that the query has.
func (c *call) created(name string) (int, any, error) {
	var change api.EntryChange
	for key, field := range map[string]**uint32{"uid": &change.UID, "gid": &change.GID, "mode": &change.Mode} {
		if number, err := c.number(key, -1); err != nil {
			return 0, nil, err
		} else if number >= 0 {
			*field = new(uint32(number))
		}
	}
	entry, err := c.godel.ChangeEntry(c.ctx, c.sandbox.ID, name, change)
	return http.StatusCreated, volumeEntry(entry), err
}

func (c *call) writeVolumeFile(name string) (int, any, error) {
	if _, err := c.godel.Stat(c.ctx, c.sandbox.ID, name); err == nil && !httpapi.Flag(c.r, "force") {
		return 0, nil, api.FieldErrorf(api.CodeConflict, "path", "exists; with force it is replaced")
	}
	if err := c.godel.WriteFile(c.ctx, c.sandbox.ID, name, 0, c.r.Body); err != nil {
		return 0, nil, err
	}
	return c.created(name)
}

func (c *call) makeVolumeFolder(name string) (int, any, error) {
	force := httpapi.Flag(c.r, "force")
	_, err := c.godel.Stat(c.ctx, c.sandbox.ID, path.Dir(name))
	if err == nil || force {
		_, err = c.godel.MakeFolder(c.ctx, c.sandbox.ID, name)
	}
	if err != nil && (!force || !api.HasCode(err, api.CodeConflict)) {
		return 0, nil, err
	}
	return c.created(name)
}

func (c *call) changeVolumeEntry(name string) (int, any, error) {
	var change api.EntryChange
	if err := c.read(&change); err != nil {
		return 0, nil, err
	}
	entry, err := c.godel.ChangeEntry(c.ctx, c.sandbox.ID, name, change)
	return http.StatusOK, volumeEntry(entry), err
}

func (c *call) deleteVolumeEntry(name string) (int, any, error) {
	if name == helperPath {
		return 0, nil, api.Invalidf("path", "is the whole volume; destroy that instead")
	}
	return http.StatusNoContent, nil, c.godel.Delete(c.ctx, c.sandbox.ID, name)
}
