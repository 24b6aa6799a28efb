// Package git runs the git program, and knows the few facts about names and repository layout
// that its callers need without it. It needs git 2.31 or later.
//
// A command never prompts, runs no hook or file system monitor, and is not redirected by variables
// such as GIT_DIR that this process inherited.
package git

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Runner says where and how git runs. The zero value uses the current directory.
type Runner struct {
	Dir string
	// Env holds NAME=value pairs, and Config key=value pairs. Later ones win.
	Env, Config []string
	// Unset names variables of this process that git does not inherit.
	Unset []string
	// Isolated hides the system's and the user's git configuration.
	Isolated bool
	// Warnings, if set, also gets all of git's stderr.
	Warnings io.Writer
	// Tethered ends git and its helpers if this process dies. One that waits for a server would
	// otherwise wait for ever.
	Tethered bool

	secretConfig [][2]string
}

// WithEnv returns a copy of r with more variables.
func (r Runner) WithEnv(variables ...string) Runner {
	r.Env = slices.Concat(r.Env, variables)
	return r
}

// WithConfig returns a copy of r with more settings.
func (r Runner) WithConfig(settings ...string) Runner {
	r.Config = slices.Concat(r.Config, settings)
	return r
}

// WithSecretConfig is WithConfig for keys and values that must stay out of git's arguments, which every
// user of the host can read. WithConfig's settings win.
func (r Runner) WithSecretConfig(settings ...[2]string) Runner {
	r.secretConfig = slices.Concat(r.secretConfig, settings)
	return r
}

// Error is a git command that ran and failed.
type Error struct {
	// Command is the subcommand alone, because arguments may hold credentials.
	Command string
	// ExitCode is -1 if a signal ended git.
	ExitCode int
	Stderr   string
}

func (e *Error) Error() string {
	switch {
	case e.Stderr != "":
		return fmt.Sprintf("git %s: %s", e.Command, e.Stderr)
	case e.ExitCode < 0:
		return fmt.Sprintf("git %s was killed", e.Command)
	}
	return fmt.Sprintf("git %s: exit code %d", e.Command, e.ExitCode)
}

// ExitedWith reports whether err is git exiting with that code.
func ExitedWith(err error, code int) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && failure.ExitCode == code
}

// Run runs git and discards its output.
func (r Runner) Run(ctx context.Context, args ...string) error {
	return r.Pipe(ctx, nil, io.Discard, args...)
}

// Output returns git's output without its last newline.
func (r Runner) Output(ctx context.Context, args ...string) (string, error) {
	return r.Feed(ctx, "", args...)
}

// Feed is Output with input on git's stdin.
func (r Runner) Feed(ctx context.Context, input string, args ...string) (string, error) {
	var output strings.Builder
	err := r.Pipe(ctx, strings.NewReader(input), &output, args...)
	return strings.TrimSuffix(output.String(), "\n"), err
}

// Pipe runs git between stdin, which may be nil, and stdout.
func (r Runner) Pipe(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	return r.stream(ctx, stdin, args, func(output io.Reader) error {
		_, err := io.Copy(stdout, output)
		return err
	})
}

// stream kills git's whole process group when ctx ends or consume fails.
func (r Runner) stream(ctx context.Context, stdin io.Reader, args []string, consume func(io.Reader) error) error {
	running, kill := context.WithCancel(ctx)
	defer kill()
	cmd := exec.CommandContext(running, "git", r.arguments(args)...)
	if r.Tethered && cmd.Err == nil {
		release, err := tether(cmd)
		if err != nil {
			return fmt.Errorf("running git: %w", err)
		}
		defer release()
	}
	var stderr tail
	cmd.Dir, cmd.Env, cmd.Stdin, cmd.Stderr = r.Dir, r.environment(), stdin, &stderr
	if r.Warnings != nil {
		cmd.Stderr = io.MultiWriter(&stderr, r.Warnings)
	}
	// A session of its own also leaves ssh with no terminal to prompt on.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error {
		if syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) != nil {
			return os.ErrProcessDone
		}
		return nil
	}
	// An ssh connection master or a credential daemon may keep stderr open for ever.
	cmd.WaitDelay = time.Second
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("running git: %w", err)
	}
	consumeErr := consume(stdout)
	if consumeErr != nil {
		kill()
	}
	err = cmd.Wait()
	exit, failed := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case failed && (consumeErr == nil || exit.Exited()):
		return &Error{Command: args[0], ExitCode: exit.ExitCode(), Stderr: strings.TrimSpace(string(stderr))}
	case consumeErr != nil:
		return consumeErr
	case errors.Is(err, exec.ErrWaitDelay):
		return nil
	}
	return err
}

func (r Runner) arguments(args []string) []string {
	all := []string{"-c", "core.hooksPath=" + os.DevNull, "-c", "core.fsmonitor="}
	if r.Isolated {
		all = append(all, "-c", "core.attributesFile="+os.DevNull, "-c", "core.excludesFile="+os.DevNull)
	}
	for _, setting := range r.Config {
		all = append(all, "-c", setting)
	}
	return append(all, args...)
}

// redirecting lists the variables that point git at another repository or change what its
// arguments mean. A hook, or `git rebase --exec`, sets some of them.
var redirecting = []string{
	"GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_ATTR_SOURCE", "GIT_COMMON_DIR", "GIT_CONFIG",
	"GIT_CONFIG_PARAMETERS", "GIT_DIFF_OPTS", "GIT_DIR", "GIT_EXTERNAL_DIFF", "GIT_GLOB_PATHSPECS",
	"GIT_GRAFT_FILE", "GIT_ICASE_PATHSPECS", "GIT_IMPLICIT_WORK_TREE", "GIT_INDEX_FILE",
	"GIT_INDEX_VERSION", "GIT_LITERAL_PATHSPECS", "GIT_NAMESPACE", "GIT_NOGLOB_PATHSPECS",
	"GIT_OBJECT_DIRECTORY", "GIT_PREFIX", "GIT_QUARANTINE_PATH", "GIT_REPLACE_REF_BASE",
	"GIT_SHALLOW_FILE", "GIT_WORK_TREE",
}

func (r Runner) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool {
		name, _, _ := strings.Cut(variable, "=")
		return slices.Contains(redirecting, name) || slices.Contains(r.Unset, name)
	})
	env = append(env, "LC_ALL=C", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_TERMINAL_PROMPT=0", "SSH_ASKPASS_REQUIRE=never", "GCM_INTERACTIVE=never")
	if r.Isolated {
		env = append(env, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1",
			"HOME="+os.DevNull, "XDG_CONFIG_HOME="+os.DevNull, "GIT_CONFIG_GLOBAL="+os.DevNull)
	}
	var count int
	if !r.Isolated {
		count, _ = strconv.Atoi(os.Getenv("GIT_CONFIG_COUNT"))
	}
	for _, setting := range r.secretConfig {
		env = append(env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", count, setting[0]), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", count, setting[1]))
		count++
	}
	return slices.Concat(env, []string{"GIT_CONFIG_COUNT=" + strconv.Itoa(count)}, r.Env)
}

// tail keeps the end of stderr, whose length a remote server can choose.
type tail []byte

func (t *tail) Write(data []byte) (int, error) {
	const limit = 4 << 10
	*t = append(*t, data...)
	if extra := len(*t) - limit; extra > 0 {
		*t = slices.Delete(*t, 0, extra)
	}
	return len(data), nil
}
