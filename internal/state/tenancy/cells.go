package tenancy

import (
	"cmp"

	"godel.dev/godel/pkg/api"
)

// CellOf is the cell that decides on a team's requests.
func (d *Directory) CellOf(team string) string { return d.CellOfScope(api.Scope{Team: team}) }

// CellOfScope is CellOf for an organisation or a member too.
func (d *Directory) CellOfScope(scope api.Scope) string {
	return d.Organisations[cmp.Or(d.Teams[scope.Team].Organisation, scope.Organisation)].InCell()
}

// HasCells reports whether any organisation is outside the default cell.
func (d *Directory) HasCells() bool {
	for _, organisation := range d.Organisations {
		if organisation.InCell() != api.DefaultCell {
			return true
		}
	}
	return false
}
