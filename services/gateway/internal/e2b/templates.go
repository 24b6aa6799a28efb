package e2b

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

const (
	// baseTemplate is Godel's default one, unless the team has a template of this name.
	baseTemplate = "base"
	// defaultTag is the latest version that is ready, unless it has been assigned.
	defaultTag = "default"
	maxTagSize = 63
)

// nativeName is the nearest that Godel allows to one of E2B's names.
func nativeName(name string) string {
	return strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(name))
}

// splitRef reads [TEAM/]NAME[:TAG].
func splitRef(ref string) (name, tag string) {
	name, tag, _ = strings.Cut(ref[strings.LastIndexByte(ref, '/')+1:], ":")
	return nativeName(name), cmp.Or(tag, defaultTag)
}

// tagged is a tag's record. Of the jobs that built what it was assigned to, the last to succeed counts.
type tagged struct {
	Builds []string `json:"builds"`
}

func (c *call) versions(name string) ([]api.Template, error) {
	all, err := c.godel.Templates(c.ctx, c.team())
	return slices.DeleteFunc(all, func(template api.Template) bool { return template.Name != name }), err
}

// pick returns the version that a tag stands for. The ids of builds and the numbers of versions are tags too.
func (c *call) pick(versions []api.Template, tag string) (api.Template, error) {
	if len(versions) == 0 {
		return api.Template{}, api.Errorf(api.CodeNotFound, "there is no such template")
	}
	var record tagged
	var opened build
	assigned, tagErr := c.recordDir("tags", versions[0].Name).get(tag, &record)
	_, buildErr := c.recordDir("builds").get(tag, &opened)
	if err := cmp.Or(tagErr, buildErr); err != nil {
		return api.Template{}, err
	}
	for _, job := range slices.Backward(append([]string{opened.Job, tag}, record.Builds...)) {
		for _, version := range slices.Backward(versions) {
			named := version.Build == job || version.Ref() == version.Name+":"+job || (job == defaultTag && !assigned)
			if named && version.State == api.Ready {
				return version, nil
			}
		}
	}
	return api.Template{}, api.Errorf(api.CodeNotFound, "the template %s has no finished build with the tag %.80q", versions[0].Name, tag)
}

func (c *call) template(ref string) (api.Template, error) {
	name, tag := splitRef(ref)
	versions, err := c.versions(name)
	if err != nil {
		return api.Template{}, err
	}
	return c.pick(versions, tag)
}

// origin is what E2B's id of a template stands for. Without a template or a snapshot it is the default.
type origin struct {
	template string
	snapshot api.Snapshot
	templateDefaults
}

func defaultsOf(template api.Template) (own templateDefaults) {
	// One that was built natively has none.
	_ = json.Unmarshal([]byte(template.Note[noteKey]), &own)
	return own
}

func (c *call) origin(ref string) (origin, error) {
	name, _ := splitRef(ref)
	template, err := c.template(ref)
	switch {
	case err == nil:
		return origin{template: template.Ref(), templateDefaults: defaultsOf(template)}, nil
	case !api.HasCode(err, api.CodeNotFound):
		return origin{}, err
	case name == baseTemplate || name == api.DefaultTemplate:
		return origin{}, nil
	}
	snapshot, snapshotErr := c.godel.Snapshot(c.ctx, c.team(), snapshotName(ref))
	if api.HasCode(snapshotErr, api.CodeNotFound) {
		return origin{}, api.Errorf(api.CodeNotFound, "template %.80q not found: %v", ref, err)
	}
	// The template may have been removed since.
	template, _ = c.godel.Template(c.ctx, c.team(), snapshot.Template)
	return origin{snapshot: snapshot, templateDefaults: defaultsOf(template)}, snapshotErr
}

var buildStatuses = map[api.Progress]string{api.Pending: e2bwire.BuildBuilding, api.Ready: e2bwire.BuildReady, api.Broken: e2bwire.BuildFailed}

func (c *call) listTemplates() error {
	all, err := c.godel.Templates(c.ctx, c.team())
	if err != nil {
		return err
	}
	listed := []e2bwire.Template{}
	for _, version := range all {
		limits := version.Or(c.Host.Team(c.team()).Defaults).Or(api.DefaultResources)
		described := e2bwire.Template{
			TemplateID: version.Name, BuildID: version.Build, Names: []string{version.Name}, Aliases: []string{version.Name}, Tags: []string{},
			CPUCount: cores(limits.CPU), MemoryMB: int(limits.Memory / api.MiB), DiskSizeMB: int(limits.Disk / api.MiB),
			EnvdVersion: envdVersion, BuildStatus: buildStatuses[version.State], CreatedAt: version.CreatedAt, UpdatedAt: version.CreatedAt,
		}
		if last := len(listed) - 1; last < 0 || listed[last].TemplateID != version.Name {
			listed = append(listed, described)
		} else if version.State == api.Ready || listed[last].BuildStatus != e2bwire.BuildReady {
			described.CreatedAt = listed[last].CreatedAt
			listed[last] = described
		}
	}
	return c.reply(http.StatusOK, listed)
}

// describeTemplate serves two routes whose patterns overlap.
func (c *call) describeTemplate() error {
	switch first, second := c.r.PathValue("template"), c.r.PathValue("what"); {
	case first == "aliases":
		name, _ := splitRef(second)
		if _, err := c.origin(second); err != nil {
			return err
		}
		return c.reply(http.StatusOK, map[string]any{"templateID": name, "public": false})
	case second == "tags":
		return c.listTags(first)
	}
	return c.notServed()
}

func (c *call) removeTemplate() error {
	ref := c.r.PathValue("template")
	name, _ := splitRef(ref)
	err := c.godel.RemoveTemplate(c.ctx, c.team(), name)
	switch {
	case err == nil:
		err = c.recordDir("tags").remove(name)
	case api.HasCode(err, api.CodeNotFound), api.HasCode(err, api.CodeForbidden):
		// An agent may remove no template, but its own snapshots.
		if snapshotErr := c.godel.RemoveSnapshot(c.ctx, c.team(), snapshotName(ref)); !api.HasCode(snapshotErr, api.CodeNotFound) {
			err = snapshotErr
		}
	}
	return c.done(err)
}

func checkTags(tags []string) error {
	for _, tag := range tags {
		if tag == "" || len(tag) > maxTagSize || !api.IsName(strings.TrimLeft(nativeName(tag), "-")) {
			return api.Invalidf("tags", "%.80q must be up to %d letters, digits, dots, dashes and underscores", tag, maxTagSize)
		}
	}
	return nil
}

func (c *call) tag(template api.Template, tag string) error {
	const remembered = 16
	var record tagged
	tags := c.recordDir("tags", template.Name)
	if _, err := tags.get(tag, &record); err != nil {
		return err
	}
	return tags.put(tag, tagged{append(record.Builds[max(0, len(record.Builds)-remembered):], template.Build)})
}

func (c *call) assignTags() error {
	var wanted struct {
		Target string
		Tags   []string
	}
	if err := c.checkMayWrite(); err != nil {
		return err
	}
	if err := c.read(&wanted); err != nil {
		return err
	}
	if err := checkTags(wanted.Tags); err != nil {
		return err
	}
	template, err := c.template(wanted.Target)
	if err != nil {
		return err
	}
	for _, tag := range wanted.Tags {
		if err := c.tag(template, tag); err != nil {
			return err
		}
	}
	return c.reply(http.StatusCreated, map[string]any{"buildID": template.Build, "tags": wanted.Tags})
}

func (c *call) removeTags() error {
	var wanted struct {
		Name string
		Tags []string
	}
	if err := c.checkMayWrite(); err != nil {
		return err
	}
	if err := c.read(&wanted); err != nil {
		return err
	}
	if err := checkTags(wanted.Tags); err != nil {
		return err
	}
	name, _ := splitRef(wanted.Name)
	if _, err := c.godel.Template(c.ctx, c.team(), name); err != nil {
		return err
	}
	for _, tag := range wanted.Tags {
		if err := c.recordDir("tags", name).remove(tag); err != nil {
			return err
		}
	}
	return c.done(nil)
}

func (c *call) listTags(ref string) error {
	name, _ := splitRef(ref)
	versions, err := c.versions(name)
	if err != nil {
		return err
	}
	if len(versions) == 0 {
		if _, err := c.pick(nil, defaultTag); err != nil {
			return err
		}
	}
	tags, listed := append(c.recordDir("tags", name).names(), defaultTag), []map[string]any{}
	slices.Sort(tags)
	for _, tag := range slices.Compact(tags) {
		if version, err := c.pick(versions, tag); err == nil {
			listed = append(listed, map[string]any{"tag": tag, "buildID": version.Build, "createdAt": version.CreatedAt})
		}
	}
	return c.reply(http.StatusOK, listed)
}
