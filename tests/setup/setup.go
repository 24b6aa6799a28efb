// Package setup makes what the benchmarks and the load test both start from: a repository, and a
// container for runc.
package setup

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Shell runs a script with those arguments.
func Shell(ctx context.Context, script string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "sh", append([]string{"-c", script, "sh"}, args...)...)
}

// Output is what a command prints. Its error has what the command complained of.
func Output(command *exec.Cmd) (string, error) {
	var complaint bytes.Buffer
	command.Stderr = &complaint
	printed, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", command, err, complaint.String())
	}
	return strings.TrimSpace(string(printed)), nil
}

// GoRoot is where Go is installed.
func GoRoot(ctx context.Context) (string, error) {
	return Output(exec.CommandContext(ctx, "go", "env", "GOROOT"))
}

// Repo commits a folder of Go's own tree, such as src, to a new repository.
func Repo(ctx context.Context, repo, folder string) (files int, err error) {
	goRoot, err := GoRoot(ctx)
	if err != nil {
		return 0, err
	}
	const script = `cp -RL "$1" "$2" && cd "$2" && chmod -R u+w . && git init -q -b main && git add -Af &&
		git -c user.name=bench -c user.email=bench@godel.invalid -c gc.auto=0 -c commit.gpgsign=false commit -qm src && git gc -q && git ls-files`
	listed, err := Output(Shell(ctx, script, filepath.Join(goRoot, folder), repo))
	return strings.Count(listed, "\n") + 1, err
}

// Mount is one of a container's, as runc reads it.
type Mount struct {
	Source      string   `json:"source"`
	Destination string   `json:"destination"`
	Type        string   `json:"type"`
	Options     []string `json:"options"`
}

// Bind shows a host's folder, "ro" or "rw".
func Bind(source, destination, access string) Mount {
	return Mount{source, destination, "bind", []string{"rbind", access}}
}

// Spec writes runc's own default container to a bundle, as edit changes it.
func Spec(ctx context.Context, bundle string, command []string, edit func(spec map[string]any)) error {
	if err := os.MkdirAll(filepath.Join(bundle, "rootfs"), 0o755); err != nil {
		return err
	}
	if _, err := Output(exec.CommandContext(ctx, "runc", "spec", "--bundle", bundle, fmt.Sprint("--rootless=", os.Geteuid() != 0))); err != nil {
		return err
	}
	path := filepath.Join(bundle, "config.json")
	content, err := os.ReadFile(path)
	var spec map[string]any
	if err := errors.Join(err, json.Unmarshal(content, &spec)); err != nil {
		return err
	}
	process := spec["process"].(map[string]any)
	process["terminal"], process["args"] = false, command
	edit(spec)
	content, err = json.Marshal(spec)
	return errors.Join(err, os.WriteFile(path, content, 0o644))
}

// Bundle writes runc's own default container, with the host's programs as its root.
func Bundle(ctx context.Context, bundle string, command []string, extra ...Mount) error {
	var linkErr error
	err := Spec(ctx, bundle, command, func(spec map[string]any) {
		mounts := spec["mounts"].([]any)
		for _, dir := range []string{"/usr", "/bin", "/lib", "/lib64"} {
			if target, err := os.Readlink(dir); err == nil {
				linkErr = errors.Join(linkErr, os.Symlink(target, filepath.Join(bundle, "rootfs", dir)))
			} else if _, err := os.Stat(dir); err == nil {
				mounts = append(mounts, Bind(dir, dir, "ro"))
			}
		}
		for _, mount := range extra {
			mounts = append(mounts, mount)
		}
		spec["mounts"] = mounts
	})
	return errors.Join(err, linkErr)
}
