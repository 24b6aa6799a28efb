package node

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// answer sends what serve makes of the query's path.
func answer[T any](r request, serve func(path string) (T, error)) error {
	return r.withPath(func(path string) error {
		result, err := serve(path)
		if err != nil {
			return err
		}
		return httpapi.WriteJSON(r.response, http.StatusOK, result)
	})
}

func (r request) stat() error {
	return answer(r, func(path string) (api.Entry, error) { return r.guest.Stat(r.Context(), path) })
}

func (r request) listFolder() error {
	depth, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("depth"), "1"))
	if err != nil || depth < 1 {
		return api.Invalidf("depth", "must be a number of levels, from 1")
	}
	return r.withPath(func(path string) error {
		listing, separator := r.newAnswerBuffer(), ""
		defer listing.close()
		listing.recent = []byte("[")
		if err := r.guest.List(r.Context(), path, depth, func(entry api.Entry) error {
			encoded, err := api.Marshal(entry)
			if err != nil {
				return err
			}
			encoded, separator = append([]byte(separator), encoded...), ","
			return listing.add(encoded)
		}); err != nil {
			return err
		}
		if err := listing.add([]byte("]\n")); err != nil {
			return err
		}
		beginJSON(r.response, int(listing.size()))
		return listing.copyTo(r.response)
	})
}

func (r request) makeFolder() error {
	return answer(r, func(path string) (api.Entry, error) { return r.guest.MakeFolder(r.Context(), path) })
}

func (r request) changeEntry() error {
	var change api.EntryChange
	if err := httpapi.ReadJSON(r.Request, &change); err != nil {
		return err
	}
	if change.Mode != nil && *change.Mode > 0o7777 {
		return api.Invalidf("mode", "%#o has more than permission bits", *change.Mode)
	}
	return answer(r, func(path string) (api.Entry, error) { return r.guest.ChangeEntry(r.Context(), path, change) })
}

func (r request) move() error {
	to := r.URL.Query().Get("to")
	if to == "" || len(to) > api.MaxPathSize {
		return api.Invalidf("to", "give a path inside the sandbox, of at most %d bytes", api.MaxPathSize)
	}
	return answer(r, func(path string) (api.Entry, error) { return r.guest.Move(r.Context(), path, to) })
}

func (r request) deleteEntry() error {
	return r.withPath(func(path string) error { return r.done(r.guest.Delete(r.Context(), path)) })
}

func (r request) watch() error {
	return r.withPath(func(path string) error {
		r.allowHibernation()
		r.response.Header().Set("Content-Type", "application/x-ndjson")
		lines, begun := json.NewEncoder(r.response), false
		err := r.guest.Watch(r.Context(), path, httpapi.Flag(r.Request, "recursive"), func(event api.FileEvent) error {
			begun = true
			if err := lines.Encode(event); err != nil {
				return err
			}
			return http.NewResponseController(r.response).Flush()
		})
		if err != nil && begun {
			return lines.Encode(api.ErrorResponse{Error: api.AsError(unlessShuttingDown(r, err))})
		}
		return err
	})
}
