package snapstore

import (
	"context"
	"encoding/base64"
	"strings"
)

// LayerID names a layer within a team. A listing of up to 768 bytes is its own name, so an id can be
// about 1,000 characters long.
type LayerID string

const (
	// A base layer says so in its name, so that it stays one wherever it is restored.
	basePrefix   = "base:"
	storedPrefix = "sha256:"
	inlinePrefix = "inline:"

	maxInlineListing = 768
)

func (id LayerID) isBase() bool { return strings.HasPrefix(string(id), basePrefix) }

func (id LayerID) withBase(base bool) LayerID {
	plain := LayerID(strings.TrimPrefix(string(id), basePrefix))
	if base {
		return basePrefix + plain
	}
	return plain
}

// object returns the listing's object, unless the listing is inline.
func (id LayerID) object() (digest, bool) {
	text, stored := strings.CutPrefix(string(id.withBase(false)), storedPrefix)
	object, ok := parseDigest(text)
	return object, stored && ok
}

func inlineLayer(listing []byte) LayerID {
	return LayerID(inlinePrefix + base64.RawURLEncoding.EncodeToString(listing))
}

func (s teamStore) readLayer(ctx context.Context, id LayerID) (*entry, error) {
	if object, stored := id.object(); stored {
		listing, err := s.readObject(ctx, object, largeDecoder(), nil)
		if err != nil {
			return nil, err
		}
		return decodeListing(listing)
	}
	text, inline := strings.CutPrefix(string(id.withBase(false)), inlinePrefix)
	listing, err := base64.RawURLEncoding.DecodeString(text)
	if !inline || err != nil {
		return nil, damagedf("%.80q does not name a layer", id)
	}
	return decodeListing(listing)
}

// stack merges layers, bottom first, into one that still has whiteouts.
func (s teamStore) stack(ctx context.Context, layers []LayerID) (*entry, error) {
	root := &entry{kind: kindFolder, mode: 0o755}
	for _, id := range layers {
		layer, err := s.readLayer(ctx, id)
		if err != nil {
			return nil, err
		}
		root = merge(root, layer)
	}
	return root, nil
}

// flatten returns what an overlay of the layers shows.
func (s teamStore) flatten(ctx context.Context, layers []LayerID) (*entry, error) {
	root, err := s.stack(ctx, layers)
	if err != nil {
		return nil, err
	}
	return trimWhiteouts(root, nil, false), nil
}
