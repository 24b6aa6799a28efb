package buildstep

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
)

// Run is a command.
type Run struct {
	Argv []string `json:"argv"`
	// Env is laid over the sandbox's variables, which have the base image's, the proxy's and the secrets.
	Env     map[string]string `json:"env,omitempty"`
	User    string            `json:"user,omitempty"`
	Workdir string            `json:"workdir"`
	Mounts  []Mount           `json:"mounts,omitempty"`
}

// SandboxVariables are set by a sandbox for its own user. A Run has them only from its Env, but for a HOME.
var SandboxVariables = []string{"HOME", "USER", "LOGNAME", "GIT_CONFIG_SYSTEM"}

func (r *Run) perform(input io.Reader) error {
	var unmounts []func() error
	for index, mount := range r.Mounts {
		unmount, err := mount.attach(index, input)
		if err != nil {
			return err
		}
		unmounts = append(unmounts, unmount)
	}
	// No snapshot is taken of a step that fails.
	if err := r.execute(); err != nil {
		return err
	}
	for _, unmount := range slices.Backward(unmounts) {
		if err := unmount(); err != nil {
			return err
		}
	}
	return nil
}

func (r *Run) execute() error {
	user, err := findUser(r.User)
	if err != nil {
		return err
	}
	for _, name := range append(SandboxVariables, Variable) {
		_ = os.Unsetenv(name)
	}
	_ = os.Setenv("HOME", cmp.Or(user.Home, "/"))
	for name, value := range r.Env {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	if _, err := makeFolders(r.Workdir, nil); err != nil {
		return err
	}
	if err := os.Chdir(r.Workdir); err != nil {
		return err
	}
	command := exec.Command(r.Argv[0], r.Argv[1:]...)
	if errors.Is(command.Err, exec.ErrDot) {
		command.Err = nil
	}
	command.Stdout, command.Stderr, command.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	if (owner{user.UID, user.GID}).actual() != (owner{}).actual() {
		command.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(user.UID), Gid: uint32(user.GID), Groups: user.Groups}
		// The user may then open them again by name, as /dev/stderr.
		_, _ = os.Stdout.Chown(user.UID, -1), os.Stderr.Chown(user.UID, -1)
	}
	if err := command.Start(); err != nil {
		return explainIDs(err)
	}
	defer func() { _ = syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }()
	return command.Wait()
}
