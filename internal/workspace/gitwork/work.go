// Package gitwork saves what an agent did to a workspace, and brings it into the user's repository.
//
// Tool runs inside the sandbox, Read takes its output apart outside, and Pull runs on the user's
// machine. Read and Pull trust nothing that Tool wrote.
//
// Saved work is one git bundle, which leaves out the history of the commit that the sandbox
// started from. Its refs are:
//
//	refs/godel/work    HEAD, plus one commit if there were uncommitted changes
//	refs/heads/NAME    other branches with commits of their own, and stash entries as stash-N
//	refs/godel/extras  a commit with the files lfs/OID, for each new LFS object, and
//	                   submodules/PATH, a bundle of this same form for each changed submodule
package gitwork

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/workspace/git"
)

// The frames of Tool's output are a Header, then these two kinds, then End.
const (
	bundleFrame = frame.Data
	patchFrame  = frame.Stdout
)

// Request says what Tool compares the workspace with, and what it writes.
type Request struct {
	// Base is the commit that the sandbox started from, or "".
	Base string
	// Store is the folder of the cached objects as the sandbox sees it, or "".
	Store         string
	Bundle, Patch bool
}

// Args returns Tool's arguments for the request.
func (r Request) Args() []string {
	args := []string{"--base=" + r.Base, "--store=" + r.Store}
	if r.Bundle {
		args = append(args, "--bundle")
	}
	if r.Patch {
		args = append(args, "--patch")
	}
	return args
}

func parseRequest(args []string) (Request, error) {
	var request Request
	for _, arg := range args {
		switch name, value, _ := strings.Cut(arg, "="); {
		case name == "--base" && (value == "" || git.IsID(value)):
			request.Base = value
		case name == "--store":
			request.Store = value
		case arg == "--bundle":
			request.Bundle = true
		case arg == "--patch":
			request.Patch = true
		default:
			return request, fmt.Errorf("bad argument %q", arg)
		}
	}
	return request, nil
}

// Summary describes saved work.
type Summary struct {
	// Changed says that there is something to keep. Commit may still be the base, as when all
	// the work is in a stash.
	Changed bool `json:"changed"`
	// Commit is the tip of the work.
	Commit string `json:"commit"`
}

// Tool saves the work in the current directory, changing nothing in it, and returns an exit code.
// Its stdout is for Read.
func Tool(args []string, stdout, stderr io.Writer) int {
	request, err := parseRequest(args)
	if err != nil {
		fmt.Fprintf(stderr, "%v\nusage: work [--base=COMMIT] [--store=DIR] [--bundle] [--patch]\n", err)
		return 2
	}
	// Catching these lets the temporary files be removed.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	defer stop()
	dir, err := os.Getwd()
	if err == nil {
		err = request.serve(ctx, dir, stdout)
	}
	if err != nil {
		fmt.Fprintf(stderr, "saving the work: %v\n", err)
		return 1
	}
	return 0
}

// serve has tidied up before the last frame, after which its reader may kill it.
func (r Request) serve(ctx context.Context, dir string, stdout io.Writer) error {
	frames := frame.NewWriter(stdout)
	if err := r.export(ctx, dir, frames); err != nil {
		return err
	}
	return frames.Write(frame.End, nil)
}

func (r Request) export(ctx context.Context, dir string, frames *frame.Writer) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	saved := &snapshot{}
	if r.Base != "" || !isEmptyDir(dir) {
		scratch, err := os.MkdirTemp(tempOutside(dir), "godel-work-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		if saved, err = (saver{scratch: scratch, store: r.Store}).save(ctx, dir, r.Base); err != nil {
			return err
		}
	}
	if err := frames.WriteJSON(frame.Header, Summary{Changed: saved.changed(), Commit: saved.tip}); err != nil {
		return err
	}
	if r.Bundle && saved.changed() {
		if err := saved.writeBundle(ctx, frames.Stream(bundleFrame)); err != nil {
			return err
		}
	}
	if r.Patch && saved.changed() {
		return saved.writePatch(ctx, "", frames.Stream(patchFrame))
	}
	return nil
}

// TempVariable names a folder for Tool's temporary files, which it leaves behind if it is killed.
const TempVariable = "GODEL_TMPDIR"

// tempOutside returns a folder for temporary files that would not be saved with dir.
func tempOutside(dir string) string {
	temp, err := filepath.Abs(cmp.Or(os.Getenv(TempVariable), os.TempDir()))
	if err != nil || !git.Exists(temp) || strings.HasPrefix(temp+"/", dir+"/") {
		return "/tmp"
	}
	return temp
}

// isEmptyDir is false for a folder that cannot be read.
func isEmptyDir(path string) bool {
	dir, err := os.Open(path)
	if err != nil {
		return false
	}
	defer dir.Close()
	_, err = dir.Readdirnames(1)
	return errors.Is(err, io.EOF)
}

// Read copies the bundle and the patch in Tool's output to their writers, either of which may be
// nil. It writes nothing if the work is unchanged. After an error, what it wrote is incomplete.
func Read(from io.Reader, bundle, patch io.Writer) (Summary, error) {
	frames := frame.NewReader(from)
	var summary Summary
	for first := true; ; first = false {
		kind, payload, err := frames.Next()
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		switch {
		case err != nil:
		case first != (kind == frame.Header):
			err = errors.New("it does not start with one summary")
		case first:
			summary, err = parseSummary(payload)
		case kind == frame.End:
			return summary, nil
		case kind == bundleFrame && summary.Changed && bundle != nil:
			_, err = bundle.Write(payload)
		case kind == patchFrame && summary.Changed && patch != nil:
			_, err = patch.Write(payload)
		}
		if err != nil {
			return Summary{}, fmt.Errorf("reading the saved work: %w", err)
		}
	}
}

func parseSummary(payload []byte) (Summary, error) {
	var summary Summary
	if err := json.Unmarshal(payload, &summary); err != nil {
		return summary, err
	}
	if (summary.Changed || summary.Commit != "") && !git.IsID(summary.Commit) {
		return summary, errors.New("its summary names no commit")
	}
	return summary, nil
}
