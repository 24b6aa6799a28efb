package core

import (
	"cmp"
	"maps"
	"slices"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/events"
	"godel.dev/godel/services/scheduler/internal/decision"
)

// maxRemovedVolumes is how many removals a node that is away is still told of.
const maxRemovedVolumes = 1000

func (s *step) volumeRequested(request decision.Request) error {
	var wanted api.NewVolume
	if err := request.Decode(&wanted); err != nil {
		return err
	}
	if err := refuseAgents(request); err != nil {
		return err
	}
	volume, exists := s.Catalog.Of(request.Team).Volumes[wanted.Name]
	if !exists {
		volume = api.Volume{ID: "vol-" + eventwire.DeriveID(request.Team, s.Applied, s.now.UnixNano())[:16], Name: wanted.Name, Team: request.Team, CreatedAt: s.now}
	}
	size := cmp.Or(wanted.Size, volume.Size, api.DefaultVolumeSize)
	if fault := s.checkStorage(request.Team, size-volume.Size); fault != nil {
		return api.FieldErrorf(fault.Code, "size", "%s does not fit: %v", size, fault)
	}
	volume.Size = size
	emit(s, events.VolumeConfigured, events.Meta{Subject: volume.ID, Team: volume.Team, Cause: request.Cause}, volume)
	return nil
}

func noVolume(field, name string) error {
	return api.FieldErrorf(api.CodeNotFound, field, "there is no volume %.80q; `godel volume create` makes one", name)
}

func (s *step) removeVolume(request decision.Request) error {
	var named api.Named
	if err := api.DecodeRequest(request.Event.Data, &named); err != nil {
		return err
	}
	if err := refuseAgents(request); err != nil {
		return err
	}
	volume, exists := s.Catalog.Of(request.Team).Volumes[named.Name]
	if !exists {
		return noVolume("name", named.Name)
	}
	for _, id := range slices.Sorted(maps.Keys(s.Sandboxes)) {
		if user := s.Sandboxes[id]; !user.View.State.Ended() && slices.ContainsFunc(user.Provision.Volumes, func(use events.VolumeUse) bool { return use.ID == volume.ID }) {
			return api.FieldErrorf(api.CodeConflict, "name", "sandbox %s has volume %s; remove that first", id, volume.Name)
		}
	}
	emit(s, events.VolumeRemoved, events.Meta{Subject: volume.ID, Team: volume.Team, Cause: request.Cause}, volume)
	return nil
}

func (s *State) applyVolumeRemoval(volume api.Volume) {
	if node := s.Nodes[volume.Node]; node != nil {
		node.RemovedVolumes = append(node.RemovedVolumes[max(len(node.RemovedVolumes)+1-maxRemovedVolumes, 0):], volume.ID)
		node.StalePools = true
	}
}

func (s *State) volumeUses(team string, entries []string) (uses []events.VolumeUse, err error) {
	for _, entry := range entries {
		name, inside, readOnly := api.SplitVolume(entry)
		volume, exists := s.Catalog.Of(team).Volumes[name]
		if !exists {
			return nil, noVolume("volume", name)
		}
		uses = append(uses, events.VolumeUse{ID: volume.ID, Path: inside, ReadOnly: readOnly, Size: volume.Size})
	}
	return uses, nil
}
