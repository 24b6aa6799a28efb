// Package buildstep carries out one instruction of a Dockerfile inside a sandbox. It is a role of godel-guest,
// so an image needs no shell and no tar. The CLI plans the steps, and picks a context's files with the same code.
//
// A step runs as root. Files come on its input as tar archives, one for the Copy or for each Mount with Input.
package buildstep

import (
	"archive/tar"
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/account"
	"godel.dev/godel/pkg/api"
)

const (
	// Role is the guest's first argument.
	Role = "build"
	// Variable has the Step as JSON. Unlike a command's arguments, a variable is in no fact.
	Variable = "GODEL_SETUP_STEP"
	// Version changes with the meaning of a Step, which also retires the cached ones.
	Version = 1
	// ExitAbandoned says that the step's input stopped coming.
	ExitAbandoned = 75

	inputPatience = time.Minute
	bufferSize    = 256 << 10
)

// Command starts a step. The process that executes it is a fork of the guest.
func Command() []string { return []string{"/proc/self/exe", Role} }

// Step has at most one of Run, Copy, Export and Finish.
type Step struct {
	Version int `json:"version"`
	// Folders are made first. They are the WORKDIRs since the last step.
	Folders []Folder `json:"folders,omitempty"`
	Run     *Run     `json:"run,omitempty"`
	Copy    *Copy    `json:"copy,omitempty"`
	// Export writes those files to the output, as a tar archive.
	Export *Selection `json:"export,omitempty"`
	Finish *Finish    `json:"finish,omitempty"`
}

// Folder is made with its parents. Those that are new belong to User.
type Folder struct {
	Path string `json:"path"`
	User string `json:"user,omitempty"`
}

// Finish removes what steps keep for one another, and checks that the image has its User.
type Finish struct {
	User string `json:"user,omitempty"`
	Code *Code  `json:"code,omitempty"`
}

func (f *Finish) perform(input io.Reader) error {
	user, err := findUser(f.User)
	if err != nil || f.Code == nil {
		return err
	}
	return f.Code.replace(input, owner{user.UID, user.GID})
}

// Tool runs the step in Variable, and returns its exit code.
func Tool() int {
	err := perform(os.Getenv(Variable))
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			return 128 + int(status.Signal())
		}
		return exit.ExitCode()
	}
	if err == nil {
		return 0
	}
	if fmt.Fprintln(os.Stderr, err); errors.Is(err, errTruncated) {
		return ExitAbandoned
	}
	return api.ExitGodelFailed
}

func perform(encoded string) error {
	var step Step
	if err := json.Unmarshal([]byte(encoded), &step); err != nil || step.Version != Version {
		return errors.New("the node cannot read this step; use the same version of godel as the server's")
	}
	syscall.Umask(0o022)
	tops, err := openTops()
	if err != nil {
		return err
	}
	for _, folder := range step.Folders {
		if err := folder.make(); err != nil {
			return err
		}
	}
	input := bufio.NewReaderSize(watchedInput{}, bufferSize)
	switch {
	case step.Run != nil:
		err = step.Run.perform(input)
	case step.Copy != nil:
		err = step.Copy.perform(input)
	case step.Export != nil:
		return image().pack(*step.Export, os.Stdout)
	case step.Finish != nil:
		err = step.Finish.perform(input)
	}
	if err != nil {
		return err
	}
	if err := tops.close(); err != nil || step.Finish == nil {
		return err
	}
	return os.RemoveAll(stateDir)
}

func (f Folder) make() error {
	if info, err := os.Stat(f.Path); err == nil && info.IsDir() {
		return nil
	}
	user, err := findUser(f.User)
	if err != nil {
		return err
	}
	_, err = makeFolders(f.Path, &owner{user.UID, user.GID})
	return err
}

func findUser(setting string) (account.User, error) {
	user, err := account.Local().Resolve(setting)
	if err != nil {
		return user, fmt.Errorf("the image's %w", err)
	}
	return user, nil
}

var errTruncated = errors.New("the files for this step stopped coming")

// watchedInput is the standard input. A step whose sender has gone must not hold up all who wait for it.
// A tar.Reader never reads past an archive's end marker, so any end of the input is an error.
type watchedInput struct{}

func (watchedInput) Read(into []byte) (int, error) {
	timer := time.AfterFunc(inputPatience, func() {
		fmt.Fprintln(os.Stderr, errTruncated)
		os.Exit(ExitAbandoned)
	})
	defer timer.Stop()
	count, err := os.Stdin.Read(into)
	if errors.Is(err, io.EOF) {
		err = errTruncated
	}
	return count, err
}

// image is the sandbox's root, without what is the sandbox's own.
func image() Tree {
	return Tree{Root: "/", KeepsOwners: true, Hides: func(name string) (hidden, whole bool) {
		return name == "proc" || name == "sys" || name == "dev" || name == "run/godel" || "/"+name == stateDir, true
	}}
}

func (t Tree) pack(selection Selection, to io.Writer) error {
	buffered := bufio.NewWriterSize(to, bufferSize)
	archive, buffer := tar.NewWriter(buffered), make([]byte, bufferSize)
	if err := t.Walk(selection, func(file File) error {
		if err := archive.WriteHeader(file.Header); err != nil {
			return err
		}
		return file.CopyTo(archive, buffer)
	}); err != nil {
		return err
	}
	return errors.Join(archive.Close(), buffered.Flush())
}
