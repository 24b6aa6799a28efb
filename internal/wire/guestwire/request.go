// Package guestwire is the protocol between a driver and the guest in a sandbox.
//
// A connection starts with a handshake in which the dialer proves that it has the guest's key, and
// then carries yamux. Each call is one stream, made of frames: a Request in a frame.Header, and
// for an upload frame.Data frames and a frame.End. The guest's reply ends in frame.End, frame.Exit
// or frame.Error, and may come before the upload is over.
//
// A caller never half-closes: closing its side abandons the call. Frames are ordered within a call
// and calls are independent. Each has its own window, so a slow reader holds up only its own call.
//
// The guest opens streams too, for its programs' network: see Outbound.
package guestwire

import (
	"io/fs"
	"time"

	"godel.dev/godel/pkg/api"
)

// Operation names a call.
type Operation string

// The operations. Unless noted, the reply is frame.End.
const (
	OpClaim Operation = "claim"
	// OpExec, OpTool and OpAttach reply with an api.Process in a frame.Header, output, and frame.Exit.
	OpExec   Operation = "exec"
	OpTool   Operation = "tool"
	OpAttach Operation = "attach"
	// OpTerminal is OpAttach for a person's terminal. Unless it can go on at Offset, it first draws the screen.
	OpTerminal Operation = "terminal"
	// OpSystemProcesses replies with a frame.Data for each api.SystemProcess.
	OpSystemProcesses Operation = "system_processes"
	// OpExecAs is OpExec with a User, which an older guest would pass over.
	OpExecAs Operation = "exec_as"
	// OpFedTool is OpTool with an upload, which is the tool's stdin.
	OpFedTool Operation = "fed_tool"
	// OpWait replies with frame.Exit.
	OpWait Operation = "wait"
	// OpProcesses replies with a frame.Data for each api.Process.
	OpProcesses Operation = "processes"
	OpSignal    Operation = "signal"
	OpResize    Operation = "resize"
	OpCancel    Operation = "cancel"
	OpAbandon   Operation = "abandon"
	OpKillAll   Operation = "kill_all"
	OpRemove    Operation = "remove"
	// OpReadFile and OpReadTree reply with frame.Data frames.
	OpReadFile Operation = "read_file"
	OpReadTree Operation = "read_tree"
	// OpStdin, OpWriteFile and OpWriteTree are uploads.
	OpStdin     Operation = "stdin"
	OpWriteFile Operation = "write_file"
	OpWriteTree Operation = "write_tree"
	// OpStat, OpChange, OpMakeFolder and OpMove reply with a frame.Data that has an api.Entry, and
	// OpList with one for each. OpWatch sends api.FileEvent so, and OpSample an api.Sample.
	OpStat       Operation = "stat"
	OpChange     Operation = "change"
	OpMakeFolder Operation = "make_folder"
	OpMove       Operation = "move"
	OpList       Operation = "list"
	OpWatch      Operation = "watch"
	OpSample     Operation = "sample"
	// OpDelete is OpRemove for one Path, and leaves the folders above it.
	OpDelete Operation = "delete"
	// OpWritePrivate is an upload to a Path below PrivateDir.
	OpWritePrivate Operation = "write_private"
	// OpRestTimeouts stops the clocks of the running commands' timeouts, and OpRunTimeouts lets them go on.
	OpRestTimeouts Operation = "rest_timeouts"
	OpRunTimeouts  Operation = "run_timeouts"
	// OpEgress does nothing but carry Egress.
	OpEgress Operation = "egress"
	// OpTell prints Message on the stderr of the program that uses the proxy from Port.
	OpTell Operation = "tell"
	// OpDial connects to Port on the sandbox's loopback. After frame.End the guest hands over the connection.
	OpDial Operation = "dial"
)

// Request opens a call. Each operation reads only its own fields. Paths, arguments and the values
// of variables are bytes, because JSON strings would not carry invalid UTF-8.
type Request struct {
	Operation Operation `json:"op"`
	// ID is the sandbox for OpClaim, and otherwise the process.
	ID          string            `json:"id,omitempty"`
	Env         map[string][]byte `json:"env,omitempty"`
	MaxFileSize int64             `json:"max_file_size,omitempty"`
	// View is for OpView.
	View *View `json:"view,omitempty"`
	// Inherit claims a guest that was cloned from another sandbox's.
	Inherit bool `json:"inherit,omitempty"`

	Command  [][]byte          `json:"command,omitempty"`
	Workdir  []byte            `json:"workdir,omitempty"`
	User     string            `json:"user,omitempty"`
	Timeout  time.Duration     `json:"timeout,omitempty"`
	Stdin    bool              `json:"stdin,omitempty"`
	TTY      *api.TerminalSize `json:"tty,omitempty"`
	Detach   bool              `json:"detach,omitempty"`
	Linger   bool              `json:"linger,omitempty"`
	Unmasked bool              `json:"unmasked,omitempty"`
	Tag      string            `json:"tag,omitempty"`

	Offset     int64         `json:"offset,omitempty"`
	CloseAfter bool          `json:"close_after,omitempty"`
	Signal     string        `json:"signal,omitempty"`
	Reason     api.Reason    `json:"reason,omitempty"`
	Grace      time.Duration `json:"grace,omitempty"`

	Path  []byte      `json:"path,omitempty"`
	Paths [][]byte    `json:"paths,omitempty"`
	Mode  fs.FileMode `json:"mode,omitempty"`

	Target    []byte           `json:"target,omitempty"`
	Depth     int              `json:"depth,omitempty"`
	Recursive bool             `json:"recursive,omitempty"`
	Change    *api.EntryChange `json:"change,omitempty"`

	// Egress may come with OpClaim too, which saves a call.
	Egress       *Egress `json:"egress,omitempty"`
	TakesSockets bool    `json:"takes_sockets,omitempty"`
	Port         uint16  `json:"port,omitempty"`
	Message      string  `json:"message,omitempty"`
}

// Rehearsal is the ID of a claim that gives way to the next.
const Rehearsal = "rehearsal"

// OldestKept is the offset that attaches at the oldest output that is still there.
const OldestKept = -1
