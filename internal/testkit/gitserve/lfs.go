package gitserve

import (
	"encoding/json"
	"net/http"
	"path"

	"godel.dev/godel/internal/workspace/git"
)

// lfsBatch is both the request and the answer of LFS's batch API.
type lfsBatch struct {
	Operation string `json:"operation,omitempty"`
	Objects   []struct {
		OID     string               `json:"oid"`
		Size    int64                `json:"size"`
		Actions map[string]lfsAction `json:"actions"`
	} `json:"objects"`
}

type lfsAction struct {
	Href   string            `json:"href"`
	Header map[string]string `json:"header,omitempty"`
}

func serveLFS(w http.ResponseWriter, r *http.Request, store git.LFSStore, objectsURL string) {
	switch oid := path.Base(r.URL.Path); {
	case oid == "batch":
		var batch lfsBatch
		if err := json.NewDecoder(r.Body).Decode(&batch); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		header := map[string]string{}
		if authorization := r.Header.Get("Authorization"); authorization != "" {
			header["Authorization"] = authorization
		}
		for i, object := range batch.Objects {
			batch.Objects[i].Actions = map[string]lfsAction{batch.Operation: {Href: objectsURL + object.OID, Header: header}}
		}
		w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
		_ = json.NewEncoder(w).Encode(batch)
	case !git.ValidLFSID(oid):
		http.NotFound(w, r)
	case r.Method == http.MethodPut:
		if err := store.Add(oid, r.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	default:
		http.ServeFile(w, r, store.Path(oid))
	}
}
