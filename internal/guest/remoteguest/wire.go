// Package remoteguest is the guest in a sandbox that its driver can reach only over the network: a
// pod, or a machine in someone else's cloud. Beside the usual guest it does, from inside and with no
// privilege, what a local driver does from outside. Package remote is the driver's side.
//
// Every connection begins with a greeting, in which each side proves that it has the key. It then
// belongs to package guest, or is a control session, with one call on each stream: a Request in a
// frame.Header, any upload as it is, and a reply of frame.Data frames that ends in a Reply.
package remoteguest

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"time"

	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/api"
)

// Purpose is what a connection is for.
type Purpose byte

// The purposes.
const (
	// ForGuest is refused unless the guest has been started.
	ForGuest   Purpose = 'g'
	ForControl Purpose = 'c'
	// ForEnrolment is ForControl, and first gives the key to a process that has only its digest.
	ForEnrolment Purpose = 'e'
)

const (
	// The magic ends in the protocol's version.
	magic     = "godel-remote\n\x01"
	nonceSize = 32
)

// ErrNotRunning says that the guest has been killed, or that its process is a new one.
var ErrNotRunning = errors.New("the guest is not running")

// Digest is what a guest is told of its key at its start, where others can read it.
func Digest(key []byte) string {
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:])
}

func proof(key, nonce []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write([]byte(magic))
	mac.Write(nonce)
	return mac.Sum(nil)
}

// Greet is the dialer's side of the greeting. The guest proves itself here, since its address may
// have passed to another sandbox. The dialer does so next, in guestwire's handshake.
func Greet(conn io.ReadWriter, key []byte, purpose Purpose) error {
	nonce, given := make([]byte, nonceSize), []byte(nil)
	if _, _ = rand.Read(nonce); purpose == ForEnrolment {
		given = key
	}
	if _, err := conn.Write(bytes.Join([][]byte{[]byte(magic), nonce, {byte(purpose), byte(len(given))}, given}, nil)); err != nil {
		return err
	}
	answer := make([]byte, 1+sha256.Size)
	switch _, err := io.ReadFull(conn, answer); {
	case err != nil:
		return err
	case answer[0] == 0:
		return ErrNotRunning
	case !hmac.Equal(answer[1:], proof(key, nonce)):
		return api.Errorf(api.CodeUnauthenticated, "another guest answers at the sandbox's address")
	}
	return nil
}

// Operation names a control call.
type Operation string

// The operations.
const (
	// OpStart lets ForGuest connections in. It first opens up the Parts.
	OpStart Operation = "start"
	// OpKill undoes that, and ends every command.
	OpKill   Operation = "kill"
	OpStatus Operation = "status"
	OpPause  Operation = "pause"
	// OpRekey makes Key the only one that the guest answers to.
	OpRekey Operation = "rekey"
	// OpApply lays an upload, in the form of package upper, over the folder Path.
	OpApply Operation = "apply"
	// OpMark notes how the Parts stand, and replies with their Usage.
	OpMark Operation = "mark"
	// OpChanges sends what has changed in one Part since OpMark.
	OpChanges Operation = "changes"
	// OpWrite puts Content in the file Path.
	OpWrite Operation = "write"
	// OpLink makes Path a symbolic link to Content, if it is free and that is allowed.
	OpLink Operation = "link"
	// OpAwaitUsage replies once the Parts take more than Limit and are growing.
	OpAwaitUsage Operation = "await_usage"
	// OpReach tries for Patience to connect to the address in Path.
	OpReach Operation = "reach"
)

// Request opens a call. Each operation reads only its own fields.
type Request struct {
	Operation Operation            `json:"op"`
	Key       []byte               `json:"key,omitempty"`
	Paused    bool                 `json:"paused,omitempty"`
	Path      string               `json:"path,omitempty"`
	Content   string               `json:"content,omitempty"`
	Parts     []overlaystream.Part `json:"parts,omitempty"`
	Limit     int64                `json:"limit,omitempty"`
	Patience  time.Duration        `json:"patience,omitempty"`
}

// Reply ends a call, in a frame.End.
type Reply struct {
	Error *api.Error `json:"error,omitempty"`
	// Running and OutOfMemory, a count of killed processes, answer OpStatus.
	Running     bool `json:"running,omitempty"`
	OutOfMemory int  `json:"out_of_memory,omitempty"`
	// Dir is the guest's own folder, and Env what it was started with. They answer OpMark, with Usage.
	Dir   string   `json:"dir,omitempty"`
	Env   []string `json:"env,omitempty"`
	Usage int64    `json:"usage,omitempty"`
	// Root says, with those, that the guest can give files their owners.
	Root bool `json:"root,omitempty"`
	// Reached is how long connecting took, or 0 if it failed.
	Reached time.Duration `json:"reached,omitempty"`
}
