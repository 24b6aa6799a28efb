package node

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path"
	"slices"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// home is the folder that the sandbox's commands have as $HOME.
func (s *starter) home(ctx context.Context) (string, error) {
	own, err := s.opener.Env(ctx, s.Request.Env)
	var ofImage string
	if s.draft.Image != nil {
		ofImage = s.draft.Image.Env["HOME"]
	}
	return cmp.Or(own["HOME"], ofImage, s.draft.Env["HOME"], driver.HomePath), err
}

// writeHomeFiles adds the request's settings to those that the home has from a snapshot, an image or a copy.
func (s *starter) writeHomeFiles(ctx context.Context, guest *guestclient.Client) error {
	files := s.Request.HomeFiles
	if len(files) == 0 {
		return nil
	}
	if !s.isConfined() {
		return api.Invalidf("home_files", "at isolation none the home is that of the host's user, whose settings stay as they are")
	}
	home, err := s.home(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file, content, existing := path.Join(home, name), []byte(files[name]), &boundedBuffer{room: 16 << 20}
		// Whatever is there and cannot be read stays too.
		if err := guest.ReadFile(ctx, file, existing); !api.HasCode(err, api.CodeNotFound) {
			var gained bool
			if content, gained = addMissingKeys(existing.text.Bytes(), content); err != nil || !gained {
				continue
			}
		}
		if err := guest.WriteFile(ctx, file, 0, bytes.NewReader(content)); err != nil {
			return aboutField("home_files", name, err)
		}
	}
	return ctx.Err()
}

// addMissingKeys returns a JSON object with the keys of another that it lacks, at any depth, and whether there were any.
func addMissingKeys(existing, wanted []byte) (merged []byte, gained bool) {
	var have, want map[string]json.RawMessage
	if json.Unmarshal(existing, &have) != nil || json.Unmarshal(wanted, &want) != nil || have == nil {
		return existing, false
	}
	for key, value := range want {
		if own, found := have[key]; !found {
			have[key], gained = value, true
		} else if deeper, grew := addMissingKeys(own, value); grew {
			have[key], gained = deeper, true
		}
	}
	if !gained {
		return existing, false
	}
	merged, err := json.MarshalIndent(have, "", "  ")
	return merged, err == nil
}
