package node

import (
	"bytes"
	"encoding/base64"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

const (
	// maxAnswerInMemory is the size from which an answer waits in a file.
	maxAnswerInMemory = 64 * api.KiB
	// maxTeamAnswers bounds the files of a team's answers that are being gathered or read.
	maxTeamAnswers = 512 * api.MiB
)

// answerSpace counts those files by team.
type answerSpace struct {
	mutex sync.Mutex
	used  map[string]api.Size
}

// add takes space, or gives it back, and reports whether there was room.
func (a *answerSpace) add(team string, size api.Size) bool {
	a.mutex.Lock()
	defer a.mutex.Unlock()
	if a.used[team]+size > maxTeamAnswers {
		return false
	}
	if a.used == nil {
		a.used = map[string]api.Size{}
	}
	if a.used[team] += size; a.used[team] == 0 {
		delete(a.used, team)
	}
	return true
}

// answerBuffer gathers a part of an answer that must be whole before its first byte is sent.
type answerBuffer struct {
	space     *answerSpace
	dir, team string
	// The content is what file has, and then recent.
	file   *os.File
	inFile api.Size
	recent []byte
}

func (r request) newAnswerBuffer() *answerBuffer {
	return &answerBuffer{space: &r.sandbox.node.answers, dir: r.sandbox.node.Dir, team: r.sandbox.Team}
}

func (b *answerBuffer) size() api.Size { return b.inFile + api.Size(len(b.recent)) }

func (b *answerBuffer) add(data []byte) error {
	if api.Size(len(b.recent)+len(data)) <= maxAnswerInMemory {
		b.recent = append(b.recent, data...)
		return nil
	}
	size := api.Size(len(b.recent) + len(data))
	if !b.space.add(b.team, size) {
		return api.Errorf(api.CodeExhausted, "the team's unread answers take %s on this node, which is the limit; read them, or stream long output", maxTeamAnswers)
	}
	b.inFile += size
	if err := b.addToFile(b.recent, data); err != nil {
		return api.Errorf(api.CodeExhausted, "the node has no room for a long answer (%v); stream long output", err)
	}
	b.recent = b.recent[:0]
	return nil
}

func (b *answerBuffer) addToFile(pieces ...[]byte) (err error) {
	if b.file == nil {
		if b.file, err = os.CreateTemp(b.dir, ".answer-"); err != nil {
			return err
		}
		if err := os.Remove(b.file.Name()); err != nil {
			return err
		}
	}
	for _, piece := range pieces {
		if _, err := b.file.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

func (b *answerBuffer) copyTo(to io.Writer) error {
	if b.file != nil {
		if _, err := io.Copy(to, io.NewSectionReader(b.file, 0, int64(b.inFile))); err != nil {
			return err
		}
	}
	_, err := to.Write(b.recent)
	return err
}

func (b *answerBuffer) close() {
	if b.space.add(b.team, -b.inFile); b.file != nil {
		_ = b.file.Close()
	}
}

func beginJSON(w http.ResponseWriter, length int) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(length))
}

// writeExecResult sends result with the two streams in it.
func writeExecResult(w http.ResponseWriter, result api.ExecResult, stdout, stderr *answerBuffer) error {
	if stdout.file == nil && stderr.file == nil {
		result.Stdout, result.Stderr = append([]byte{}, stdout.recent...), append([]byte{}, stderr.recent...)
		return httpapi.WriteJSON(w, http.StatusOK, result)
	}
	result.Stdout, result.Stderr = []byte{}, []byte{}
	rest, err := api.Marshal(result)
	if err != nil {
		return err
	}
	rest = append(rest, '\n')
	beginJSON(w, len(rest)+base64.StdEncoding.EncodedLen(int(stdout.size()))+base64.StdEncoding.EncodedLen(int(stderr.size())))
	for index, key := range []string{`"stdout":"`, `"stderr":"`} {
		at := bytes.Index(rest, []byte(key)) + len(key)
		if _, err := w.Write(rest[:at]); err != nil {
			return err
		}
		encoder := base64.NewEncoder(base64.StdEncoding, w)
		if err := []*answerBuffer{stdout, stderr}[index].copyTo(encoder); err != nil {
			return err
		}
		if err := encoder.Close(); err != nil {
			return err
		}
		rest = rest[at:]
	}
	_, err = w.Write(rest)
	return err
}
