package guest

import (
	"bytes"
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

const (
	// defaultPath is searched if a command's environment has no PATH.
	defaultPath     = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	defaultTerminal = "xterm-256color"
	maxIDLength     = 256
)

var errCommandNotFound = errors.New("command not found")

// command is a checked request, in the terms of this machine.
type command struct {
	argv    []string
	env     []string
	workdir string
	// program is the file to execute, unless lookupErr says why there is none.
	program   string
	lookupErr error
	tool      bool
	// credential is nil for the guest's own. foreign says that it is another user's.
	credential *syscall.Credential
	foreign    bool
}

func (g *guest) newCommand(request *guestwire.Request) (*command, error) {
	claimed, err := g.claimedEnv()
	if err != nil {
		return nil, err
	}
	if err := checkRequest(request); err != nil {
		return nil, err
	}
	cmd := &command{workdir: g.workspace.resolve(string(request.Workdir)), tool: request.Operation == guestwire.OpTool}
	for _, argument := range request.Command {
		cmd.argv = append(cmd.argv, string(argument))
	}
	named, err := g.runAs(cmd, request.User)
	if err != nil {
		return nil, err
	}

	env := map[string][]byte{}
	if request.TTY != nil {
		env["TERM"] = []byte(defaultTerminal)
	}
	maps.Copy(env, claimed)
	for name, value := range named {
		env[name] = []byte(value)
	}
	maps.Copy(env, request.Env)
	for _, name := range slices.Sorted(maps.Keys(env)) {
		cmd.env = append(cmd.env, name+"="+string(env[name]))
	}

	searchPath := defaultPath
	if value, set := env["PATH"]; set {
		searchPath = string(value)
	}
	if cmd.foreign {
		g.asRoot(func() { err = g.locate(cmd, searchPath) })
	} else {
		err = g.locate(cmd, searchPath)
	}
	if err != nil {
		return nil, api.Invalidf("workdir", "%q: %v", cmp.Or(string(request.Workdir), api.Workspace), err)
	}
	return cmd, nil
}

// locate finds the command's program. Its error is about the folder to run in.
func (g *guest) locate(cmd *command, searchPath string) error {
	if cmd.tool || Builtin(cmd.argv[0]) != nil {
		cmd.program, cmd.lookupErr = ownExecutable()
	} else {
		cmd.program, cmd.lookupErr = g.workspace.findProgram(cmd.argv[0], searchPath, cmd.workdir)
	}
	return checkWorkdir(cmd.workdir)
}

func checkRequest(request *guestwire.Request) error {
	switch {
	case len(request.ID) > maxIDLength:
		return api.Invalidf("id", "is longer than %d bytes", maxIDLength)
	case len(request.Command) == 0 || len(request.Command[0]) == 0:
		return api.Invalidf("command", "names no program")
	case slices.ContainsFunc(request.Command, hasNUL):
		return api.Invalidf("command", "has a NUL byte in an argument")
	case request.Timeout < 0:
		return api.Invalidf("timeout", "is negative")
	case request.Grace < 0:
		return api.Invalidf("grace", "is negative")
	}
	return checkEnv(request.Env)
}

func checkEnv(env map[string][]byte) error {
	for name, value := range env {
		if name == "" || strings.ContainsAny(name, "=\x00") {
			return api.Invalidf("env", "%q is not the name of a variable", name)
		}
		if hasNUL(value) {
			return api.Invalidf("env", "the value of %s has a NUL byte", name)
		}
	}
	return nil
}

func hasNUL(text []byte) bool { return bytes.IndexByte(text, 0) >= 0 }

// checkWorkdir finds out ahead what a failed fork would not tell apart from a missing program.
func checkWorkdir(path string) error {
	info, err := os.Stat(path)
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		return failure.Err
	}
	if err == nil && !info.IsDir() {
		return syscall.ENOTDIR
	}
	return checkExecutable(path)
}

func checkExecutable(path string) error {
	return unix.Faccessat(unix.AT_FDCWD, path, unix.X_OK, unix.AT_EACCESS)
}

// findProgram searches as a shell would: the first executable file wins.
func (w workspace) findProgram(name, searchPath, workdir string) (string, error) {
	if strings.Contains(name, "/") {
		return w.resolveFrom(workdir, name), nil
	}
	failure := errCommandNotFound
	for directory := range strings.SplitSeq(searchPath, ":") {
		candidate := w.resolveFrom(workdir, directory) + "/" + name
		if info, err := os.Stat(candidate); err != nil || info.IsDir() {
			continue
		}
		if failure = checkExecutable(candidate); failure == nil {
			return candidate, nil
		}
	}
	return "", failure
}
