package node

import (
	"io"

	"godel.dev/godel/internal/wire/httpapi"
)

// sync passes one request of `godel sync` to the guest, and its answer back. Neither is read here.
func (r request) sync() error {
	return r.upload(func(body io.Reader) error { return r.guest.Sync(r.Context(), body, httpapi.Download(r.response)) })
}
