package node

import (
	"io"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/internal/workspace/gitwork"
	"godel.dev/godel/pkg/api"
)

func (r request) diff() error {
	return r.export(func(to io.Writer) gitwork.Sink { return gitwork.Sink{Patch: to} })
}

func (r request) bundle() error {
	return r.export(func(to io.Writer) gitwork.Sink { return gitwork.Sink{Bundle: to} })
}

// export waits for room on a full disk, where git fails or leaves files out.
func (r request) export(sinkOf func(io.Writer) gitwork.Sink) error {
	floor := r.sandbox.node.storage.floor
	return floor.retryCall(r.Context(), r.sandbox.spec, func() (bool, error) {
		body, began := &workBody{to: httpapi.Download(r.response)}, time.Now()
		sink := sinkOf(body)
		sink.Begin = func(summary gitwork.Summary) {
			r.response.Header().Set(api.OmissionsHeader, summary.Encode())
			// Where it is the sandbox's own disk that is full, a part of the work is better than none.
			if (floor.isReached() || floor.wasReachedSince(began)) && !floor.givesWay(r.sandbox.spec) {
				body.incomplete = leftOutForWantOfRoom(summary.Omissions)
			}
		}
		err := r.sandbox.exporter.exportLive(r.Context(), r.guest, sink)
		if body.incomplete != nil {
			return false, body.incomplete
		}
		return body.begun, err
	})
}

// workBody passes a patch or a bundle on, unless that is incomplete.
type workBody struct {
	to         io.Writer
	incomplete error
	begun      bool
}

func (b *workBody) Write(data []byte) (int, error) {
	if b.incomplete != nil {
		return 0, b.incomplete
	}
	b.begun = true
	return b.to.Write(data)
}
