package tenancy

import (
	"fmt"
	"slices"

	"godel.dev/godel/internal/state/control"
	"godel.dev/godel/pkg/api"
)

func (d *Directory) setLayers(member control.MemberLayers) {
	if d.CapLayers == nil {
		d.CapLayers = map[string]control.CapLayers{}
	}
	d.CapLayers[member.String()] = member.CapLayers
}

// ChangeCaps returns a member's caps after the setter has changed those that the request names. A cap
// that was set above the setter can be lowered, and raised again up to that amount, but no further.
func (d *Directory) ChangeCaps(member api.Scope, setter api.Caller, wanted api.NewToken) (inForce api.Caps, layers control.CapLayers, err error) {
	layers, known := d.CapLayers[member.String()]
	if !known {
		layers.Operator = d.Caps(member)
	}
	change := capChange{member: member, wanted: &wanted, inForce: &inForce, rank: rankOf(setter),
		layers: []*api.Caps{&layers.Operator, &layers.OrganisationAdmin, &layers.TeamAdmin, &layers.Maker}}
	for _, err := range []error{
		changeCap(change, "max_sandboxes", func(caps *api.Caps) *int { return &caps.MaxSandboxes }),
		changeCap(change, "max_cpu", func(caps *api.Caps) *api.CPU { return &caps.MaxCPU }),
		changeCap(change, "max_memory", func(caps *api.Caps) *api.Size { return &caps.MaxMemory }),
		changeCap(change, "max_disk", func(caps *api.Caps) *api.Size { return &caps.MaxDisk }),
		changeCap(change, "budget", func(caps *api.Caps) *api.Money { return &caps.Budget }),
	} {
		if err != nil {
			return api.Caps{}, control.CapLayers{}, err
		}
	}
	return inForce, layers, nil
}

// setters names the layers, from the top. A rank is an index into it.
var setters = []string{"an admin of the whole installation", "an admin of the organisation", "an admin of the team", "its maker"}

func rankOf(setter api.Caller) int {
	switch {
	case setter.IsOperator():
		return 0
	case setter.Role != api.RoleAdmin:
		return 3
	case setter.Team == "":
		return 1
	}
	return 2
}

type capChange struct {
	member  api.Scope
	wanted  *api.NewToken
	rank    int
	layers  []*api.Caps
	inForce *api.Caps
}

func changeCap[T ~int | ~int64](change capChange, name string, of func(*api.Caps) *T) error {
	amount, lifted := *of(&change.wanted.Caps), slices.Contains(change.wanted.Unlimited, name)
	if lifted && amount != 0 {
		return api.Invalidf(name, "is given both as %v and as %s", amount, api.Unlimited)
	}
	for rank, layer := range change.layers {
		switch set := of(layer); {
		case amount == 0 && !lifted:
		case rank < change.rank && *set != 0 && (lifted || amount > *set):
			return api.FieldErrorf(api.CodeForbidden, name, "%s has capped %s at %s, and this token can only lower that", setters[rank], change.member, fmt.Sprint(*set))
		case rank == change.rank:
			*set = amount
		case rank > change.rank:
			*set = 0
		}
		if set, lowest := *of(layer), of(change.inForce); set != 0 && (*lowest == 0 || set < *lowest) {
			*lowest = set
		}
	}
	return nil
}
