package rlm

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io/fs"
	"os"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/source"
)

// maxTexts bounds what a run's agents hand their children by value, which is kept on disk.
const maxTexts = api.GiB

// openContext pins the context's files when the run begins, so that it resumes on the same ones.
func (r *run) openContext(ctx context.Context) (*source.Source, error) {
	if r.Order.Location == "" {
		return r.openText(ctx, []byte(r.Order.Text))
	}
	// Unlike JSON, gob keeps names that are not UTF-8.
	path := r.store.Path(r.id, "listing.gob")
	var listing []source.File
	stored, err := os.ReadFile(path)
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(stored)).Decode(&listing)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	opened, err := r.library.Open(ctx, r.Order.Location, r.Order.Access, listing)
	if err != nil {
		return nil, err
	}
	if listing != nil {
		err = opened.Verify(ctx)
	} else {
		var encoded bytes.Buffer
		if err = gob.NewEncoder(&encoded).Encode(opened.Listing()); err == nil {
			err = durable.WriteFile(path, encoded.Bytes())
		}
	}
	if err != nil {
		_ = opened.Close()
		return nil, err
	}
	return opened, nil
}

func (r *run) openText(ctx context.Context, text []byte) (*source.Source, error) {
	if r.texts.Add(int64(len(text))) > int64(maxTexts) {
		return nil, api.Errorf(api.CodeTooLarge, "the run's children have been given %s as strings; give them views of context", maxTexts)
	}
	return r.library.OpenText(ctx, r.store.Path(r.id, "texts"), text)
}
