package gateway

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"godel.dev/godel/internal/state/catalog"
	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
)

// changeCatalog sends a request about a template or a volume, and answers with what find then has under its name.
func changeCatalog[Request, Item any](g *gateway, verb events.Type[Request], find func(catalog.TeamCatalog, events.Event, Request) (Item, error)) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		team, err := g.teamActedFor(r)
		if err != nil {
			return err
		}
		body, err := httpapi.ReadBody(r)
		if err != nil {
			return err
		}
		answer, err := ask(g, r, team.Name, verb, "", body)
		if err != nil {
			return err
		}
		var wanted Request
		if err := api.DecodeRequest(body, &wanted); err != nil {
			return err
		}
		item := read(g.view, func(k known) (item Item) {
			item, err = find(k.Catalog.Of(team.Name), answer, wanted)
			return item
		})
		if err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusCreated, item)
	}
}

// askedTemplate is the version that the answer is about. A repeat is answered with none, and gets the latest.
func askedTemplate(shelf catalog.TeamCatalog, answer events.Event, wanted api.NewTemplate) (api.Template, error) {
	versions, err := shelf.Versions(wanted.Name)
	if err != nil {
		return api.Template{}, err
	}
	if index := slices.IndexFunc(versions, func(template api.Template) bool { return template.Build == answer.Subject }); index >= 0 {
		versions[index].Reused = answer.Type == events.TemplateUnchanged.Name
		return redacted(versions[index]), nil
	}
	return redacted(versions[len(versions)-1]), nil
}

func redacted(template api.Template) api.Template {
	control.RedactRecipe(&template.Recipe)
	return template
}

func askedVolume(shelf catalog.TeamCatalog, _ events.Event, wanted api.NewVolume) (api.Volume, error) {
	return shelf.Volumes[wanted.Name], nil
}

// listCatalog lists something of each team that the caller stands in.
func listCatalog[Item any](g *gateway, items func(*http.Request, catalog.TeamCatalog) []Item) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		only, err := g.teamFilter(r)
		if err != nil {
			return err
		}
		if err := g.view.CatchUp(r.Context()); err != nil {
			return err
		}
		return httpapi.WriteJSON(w, http.StatusOK, read(g.view, func(k known) []Item {
			list := []Item{}
			for _, team := range slices.Sorted(maps.Keys(k.Catalog.Teams)) {
				if cmp.Or(only, team) == team && callerOf(r).Spans(k.Directory.Teams[team].Organisation, team) {
					list = append(list, items(r, k.Catalog.Of(team))...)
				}
			}
			return list
		}))
	}
}

// allTemplates has either the caches or the others.
func allTemplates(r *http.Request, shelf catalog.TeamCatalog) (templates []api.Template) {
	cache := httpapi.Flag(r, "cache")
	for _, name := range slices.Sorted(maps.Keys(shelf.Templates)) {
		for _, template := range shelf.Templates[name] {
			if template.Cache == cache {
				templates = append(templates, redacted(template))
			}
		}
	}
	return templates
}

func allVolumes(_ *http.Request, shelf catalog.TeamCatalog) []api.Volume {
	return slices.SortedFunc(maps.Values(shelf.Volumes), func(a, b api.Volume) int { return cmp.Compare(a.Name, b.Name) })
}

func (g *gateway) getTemplate(w http.ResponseWriter, r *http.Request) error {
	team, err := g.teamActedFor(r)
	if err != nil {
		return err
	}
	if err := g.view.CatchUp(r.Context()); err != nil {
		return err
	}
	template := read(g.view, func(k known) (template api.Template) {
		template, err = k.Catalog.Of(team.Name).Template(r.PathValue("name"))
		return template
	})
	if err != nil {
		return err
	}
	if template = redacted(template); httpapi.Flag(r, "config") {
		if template.Config, err = g.imageConfig(r, template); err != nil {
			return err
		}
	}
	return httpapi.WriteJSON(w, http.StatusOK, template)
}

// imageConfig reads what the node that built a template noted beside its files.
func (g *gateway) imageConfig(r *http.Request, template api.Template) (*api.ImageConfig, error) {
	switch {
	case isViewer(r):
		return nil, api.Errorf(api.CodeForbidden, "an image's config has the values of its variables, which a viewer cannot read")
	case template.State != api.Ready || template.Image == "":
		return nil, api.Invalidf("config", "only a template that is ready and has an image has one")
	}
	manifest, err := g.snapshots.Manifest(r.Context(), template.Team, template.Snapshot)
	if err != nil {
		return nil, err
	}
	var lineage struct {
		Image struct {
			api.ImageConfig
			User  int `json:"user"`
			Group int `json:"group"`
		} `json:"image"`
	}
	if err := json.Unmarshal([]byte(manifest.Notes["lineage.v1"]), &lineage); err != nil {
		return nil, fmt.Errorf("the image of %s is not described: %w", template.Ref(), err)
	}
	config := lineage.Image.ImageConfig
	config.User = fmt.Sprint(lineage.Image.User, ":", lineage.Image.Group)
	return &config, nil
}

func (g *gateway) removeNamed(verb events.Type[api.Named]) httpapi.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		team, err := g.teamActedFor(r)
		if err != nil {
			return err
		}
		return g.remove(w, r, team.Name, verb, r.PathValue("name"))
	}
}
