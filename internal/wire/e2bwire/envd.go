package e2bwire

import (
	"crypto/sha256"
	"encoding/base64"
	"strings"
	"time"
)

// EnvdPort is where a sandbox's daemon listens.
const EnvdPort = 49983

// The beginnings of the paths of envd's calls.
const (
	ProcessService    = "/process.Process/"
	FilesystemService = "/filesystem.Filesystem/"
)

// ProcessConfig is what a process runs.
type ProcessConfig struct {
	Cmd  string            `json:"cmd"`
	Args []string          `json:"args,omitempty"`
	Envs map[string]string `json:"envs,omitempty"`
	Cwd  string            `json:"cwd,omitempty"`
}

// PTY is a terminal.
type PTY struct {
	Size struct {
		Cols uint16 `json:"cols"`
		Rows uint16 `json:"rows"`
	} `json:"size"`
}

// Start is the request of that call. Without Stdin the input is open.
type Start struct {
	Process ProcessConfig `json:"process"`
	PTY     *PTY          `json:"pty,omitempty"`
	Tag     string        `json:"tag,omitempty"`
	Stdin   *bool         `json:"stdin,omitempty"`
}

// ProcessCall is the request of each call about a process that exists.
type ProcessCall struct {
	Process struct {
		PID int    `json:"pid,omitempty"`
		Tag string `json:"tag,omitempty"`
	} `json:"process"`
	PTY    *PTY   `json:"pty,omitempty"`
	Signal string `json:"signal,omitempty"`
	Input  struct {
		Stdin []byte `json:"stdin,omitempty"`
		PTY   []byte `json:"pty,omitempty"`
	} `json:"input,omitzero"`
}

// ProcessMessage is one of the stream that Start and Connect answer with.
type ProcessMessage struct {
	Event ProcessEvent `json:"event"`
}

// ProcessEvent has one field set. Start comes first.
type ProcessEvent struct {
	Start     *Started  `json:"start,omitempty"`
	Data      *Output   `json:"data,omitempty"`
	End       *Ended    `json:"end,omitempty"`
	Keepalive *struct{} `json:"keepalive,omitempty"`
}

// Started names a process.
type Started struct {
	PID int `json:"pid"`
}

// Output has one field set.
type Output struct {
	Stdout []byte `json:"stdout,omitempty"`
	Stderr []byte `json:"stderr,omitempty"`
	PTY    []byte `json:"pty,omitempty"`
}

// Ended has the ExitCode -1 if a signal ended the process.
type Ended struct {
	ExitCode int    `json:"exitCode,omitempty"`
	Exited   bool   `json:"exited,omitempty"`
	Status   string `json:"status"`
	Error    string `json:"error,omitempty"`
}

// FileCall is the request of each call about files.
type FileCall struct {
	Path         string `json:"path"`
	Source       string `json:"source"`
	Destination  string `json:"destination"`
	Depth        int    `json:"depth"`
	Recursive    bool   `json:"recursive"`
	IncludeEntry bool   `json:"includeEntry"`
	WatcherID    string `json:"watcherId"`
}

// Entry describes a path. For a link, Type is that of its target.
type Entry struct {
	Name          string            `json:"name"`
	Type          string            `json:"type,omitempty"`
	Path          string            `json:"path"`
	Size          int64             `json:"size,string"`
	Mode          uint32            `json:"mode"`
	Permissions   string            `json:"permissions"`
	Owner         string            `json:"owner"`
	Group         string            `json:"group"`
	ModifiedTime  time.Time         `json:"modifiedTime"`
	SymlinkTarget string            `json:"symlinkTarget,omitempty"`
	IsSymlink     bool              `json:"isSymlink,omitempty"`
	Metadata      map[string]string `json:"metadata,omitempty"`
}

// FileEvent is a change below a watched folder.
type FileEvent struct {
	Name  string `json:"name"`
	Type  string `json:"type"`
	Entry *Entry `json:"entry,omitempty"`
}

// Signature stands in a URL for the access token. operation is "read" or "write", and expiration,
// in Unix seconds, may be empty.
func Signature(path, operation, user, token, expiration string) string {
	parts := []string{path, operation, user, token}
	if expiration != "" {
		parts = append(parts, expiration)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}
