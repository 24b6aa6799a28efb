package gitcache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

const lfsContentType = "application/vnd.git-lfs+json"

var errReadOnly = errors.New("the source can only be fetched from, with git; a sandbox's commits come back with `godel pull` or `--push`")

// lfsBatch is a request or an answer of git-lfs's batch API.
type lfsBatch struct {
	Operation string      `json:"operation,omitempty"`
	Objects   []lfsObject `json:"objects"`
}

type lfsObject struct {
	OID     string                       `json:"oid"`
	Size    int64                        `json:"size"`
	Actions map[string]map[string]string `json:"actions,omitempty"`
	Error   *lfsError                    `json:"error,omitempty"`
}

type lfsError struct {
	Code    int    `json:"code,omitempty"`
	Message string `json:"message"`
}

func writeLFS(w http.ResponseWriter, status int, answer any) {
	w.Header().Set("Content-Type", lfsContentType)
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer)
}

// serveLFS gives the objects that a local source has. name is "batch" or an object's id.
func (r *repository) serveLFS(ctx context.Context, x *exchange, from origin, name string) error {
	if from.local == nil {
		return errors.New("LFS objects are served only from a source that was named by its path")
	}
	source, err := from.local.Runner().LFSStore(ctx, from.local.CommonDir)
	if err != nil {
		return err
	}
	if name == "batch" {
		return x.answerBatch(source)
	}
	// A pipe or a device would never end.
	if info, err := os.Stat(source.Path(name)); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("it has no LFS object %s", name)
	}
	s, err := r.newScratch(from.local.Format)
	if err != nil {
		return err
	}
	defer s.remove()
	// The copy is checked against the id, so a link in the source cannot give away a file of the host.
	if err := s.lfs().Copy(source, name); err != nil {
		return err
	}
	http.ServeFile(x.writer, x.request, s.lfs().Path(name))
	return nil
}

func (x *exchange) answerBatch(source git.LFSStore) error {
	body, err := x.readBody()
	if err != nil {
		return err
	}
	var asked, answer lfsBatch
	if err := json.Unmarshal(body, &asked); err != nil {
		return err
	}
	if asked.Operation != "download" {
		return errReadOnly
	}
	base := "http://" + x.request.Host + strings.TrimSuffix(x.request.URL.Path, "batch")
	for _, object := range asked.Objects {
		found := lfsObject{OID: object.OID, Size: object.Size}
		if git.ValidLFSID(object.OID) && source.Has(object.OID) {
			found.Actions = map[string]map[string]string{"download": {"href": base + object.OID}}
		} else {
			found.Error = &lfsError{http.StatusNotFound, "the source does not have it; run `git lfs fetch` there"}
		}
		answer.Objects = append(answer.Objects, found)
	}
	writeLFS(x.writer, http.StatusOK, answer)
	return nil
}
