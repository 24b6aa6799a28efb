package tenancy

import (
	"maps"
	"slices"

	"godel.dev/godel/pkg/api"
)

func (d *Directory) setModel(model api.Model) {
	if d.Models == nil {
		d.Models = map[string]api.Model{}
	}
	for name, other := range d.Models {
		other.Default = other.Default && !model.Default
		d.Models[name] = other
	}
	d.Models[model.Name] = model
}

// ModelsOf lists by name the models that a team may use.
func (d *Directory) ModelsOf(team string) (models []api.Model) {
	for _, name := range slices.Sorted(maps.Keys(d.Models)) {
		if model := d.Models[name]; model.Serves(team) {
			models = append(models, model)
		}
	}
	return models
}

// Model finds one that the team may use. The name "" is the default, or the only one.
func (d *Directory) Model(field, team, name string) (api.Model, error) {
	models := d.ModelsOf(team)
	for _, model := range models {
		if model.Name == name || (name == "" && (model.Default || len(models) == 1)) {
			return model, nil
		}
	}
	switch {
	case len(models) == 0:
		return api.Model{}, api.FieldErrorf(api.CodeNotFound, field, "the team has no model; an administrator adds one with `godel model set`")
	case name == "":
		return api.Model{}, api.Invalidf(field, "name one, since none is the default; `godel model ls` lists them")
	}
	return api.Model{}, api.FieldErrorf(api.CodeNotFound, field, "there is no model %.80q; `godel model ls` lists them", name)
}
