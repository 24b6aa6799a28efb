package api

import "time"

// JobProcess is the process id of the command that a sandbox was spawned with.
const JobProcess = "job"

// Exit codes that do not come from the command.
const (
	ExitTimeout       = 124
	ExitGodelFailed   = 125
	ExitNotExecutable = 126
	ExitNotFound      = 127
)

// Exec asks for a command in a running sandbox.
type Exec struct {
	// ID names the process. Starting an id that exists attaches to it, which makes a retry safe.
	// The server chooses one if it is empty.
	ID string `json:"id,omitempty"`
	// Command is an argv. No shell reads it.
	Command []string `json:"command"`
	// Env is laid over the template's and the spawn's variables.
	Env map[string]string `json:"env,omitempty"`
	// Workdir defaults to /workspace, which a relative path starts from.
	Workdir string `json:"workdir,omitempty"`
	// User runs the command as USER or USER:GROUP, each a name or a number, in place of the sandbox's own.
	User    string   `json:"user,omitempty"`
	Timeout Duration `json:"timeout,omitempty"`
	// Grace is how long the command gets between SIGTERM and SIGKILL at its Timeout. Without it the
	// command gets SIGKILL at once.
	Grace Duration `json:"grace,omitempty"`
	// Stdin keeps the standard input open for writing. Without it the command reads end of file.
	Stdin bool `json:"stdin,omitempty"`
	// TTY runs the command on a terminal, whose output all counts as stdout.
	TTY *TerminalSize `json:"tty,omitempty"`
	// Detach lets the command run with no reader: old output is dropped instead of holding it up.
	Detach bool `json:"detach,omitempty"`
	// Linger lets the command outlive its client. It waits for a reader while it has one, and
	// otherwise drops old output.
	Linger bool `json:"linger,omitempty"`
	// Unmasked leaves the sandbox's secrets in its output, for data that must arrive exactly. A viewer still gets stars.
	Unmasked bool `json:"unmasked,omitempty"`
	// Tag is the caller's own name for it, which is shown in its Process.
	Tag string `json:"tag,omitempty"`
}

// TerminalSize is a terminal's size in characters.
type TerminalSize struct {
	Rows uint16 `json:"rows"`
	Cols uint16 `json:"cols"`
}

// Process is a command that was started in a sandbox.
type Process struct {
	ID        string    `json:"id"`
	Command   []string  `json:"command"`
	StartedAt time.Time `json:"started_at"`
	// PID is its number inside the sandbox, or 0 if it could not start.
	PID int `json:"pid,omitempty"`
	// Env, Workdir, Stdin, TTY, Unmasked and Tag are from its Exec. What is very long is left out.
	Env      map[string]string `json:"env,omitempty"`
	Workdir  string            `json:"workdir,omitempty"`
	Stdin    bool              `json:"stdin,omitempty"`
	TTY      bool              `json:"tty,omitempty"`
	Unmasked bool              `json:"unmasked,omitempty"`
	Tag      string            `json:"tag,omitempty"`
	// Written is how much output it has had so far.
	Written int64 `json:"written"`
	// Offset is the oldest byte of output that is still kept, or, at the head of an output
	// stream, the first byte that follows. Offsets count stdout and stderr together.
	Offset int64 `json:"offset"`
	// Redraw, at the head of a terminal's stream, is how many bytes draw its screen before the byte at Offset comes.
	Redraw int64 `json:"redraw,omitempty"`
	// Exit is nil while the command runs.
	Exit *Exit `json:"exit,omitempty"`
}

// SystemProcess is a process as the sandbox's kernel sees it: a command, or anything that one has started.
type SystemProcess struct {
	PID       int `json:"pid"`
	ParentPID int `json:"parent_pid"`
	// Process is the id of the command that it descends from, unless that ended long ago.
	Process string   `json:"process,omitempty"`
	Command []string `json:"command"`
	// State is the letter that ps shows, such as R for running, S for sleeping or T for stopped.
	State string `json:"state,omitempty"`
	// CPUSeconds and DiskWrittenBytes include its children that have ended.
	CPUSeconds       float64 `json:"cpu_seconds"`
	MemoryBytes      int64   `json:"memory_bytes"`
	DiskWrittenBytes int64   `json:"disk_written_bytes"`
}

// SFTPServer and Connector are programs that every sandbox has, whatever its image. The first speaks
// SFTP on its standard streams. The second takes "tcp" or "unix" and an address, prints an empty line
// once it is connected, and then joins its standard streams to the connection.
const (
	SFTPServer = "godel-sftp-server"
	Connector  = "godel-connect"
)

// Exit is how a command ended.
type Exit struct {
	// Code is the command's own, 128 plus the signal that ended it, or one of the Exit constants.
	Code int `json:"exit_code"`
	// Signal is the name of the signal that ended it, such as SIGKILL.
	Signal string `json:"signal,omitempty"`
	// Reason is set when something other than the command's own choice ended it or made it fail.
	Reason Reason `json:"reason,omitempty"`
}

// ExecResult is a finished command with its output, for callers that do not stream.
type ExecResult struct {
	Exit
	Stdout []byte `json:"stdout"`
	Stderr []byte `json:"stderr"`
	// Truncated says that only the first MaxBufferedOutput bytes of a stream are here.
	Truncated bool `json:"truncated,omitempty"`
}

// MaxBufferedOutput bounds each stream of an ExecResult.
const MaxBufferedOutput = 8 * MiB
