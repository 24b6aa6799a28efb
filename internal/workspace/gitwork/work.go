// Package gitwork derives git's view of what an agent did to a workspace, and brings it into the
// user's repository.
//
// Tool runs inside the sandbox, Read takes its output apart outside, and Pull runs on the user's
// machine. Read and Pull trust nothing that Tool wrote.
//
// The work is one git bundle, which leaves out the history of the commit that the sandbox started
// from. Its refs are:
//
//	refs/godel/work       HEAD, plus one commit if there were uncommitted changes
//	refs/heads/NAME       other branches; also stash-N, staged and worktree-NAME
//	refs/tags/NAME        the agent's tags, and likewise refs/notes/NAME
//	refs/godel/refs/NAME  its other refs, and as reflog/ID the commits that only a reflog holds
//	refs/godel/extras     a commit with the files lfs/OID, for each new LFS object, and
//	                      submodules/PATH, a bundle of this same form for each changed submodule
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
	"godel.dev/godel/pkg/api"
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
	// Written, unless empty, has every file and folder that may differ from Base. No other is looked at.
	Written []string
	// Uncommitted says that the sandbox began with the user's uncommitted changes, which UncommittedList describes.
	Uncommitted bool
	// Copied is what came from the user's machine beside the repository.
	Copied Copied
	// Strict makes an error of what a new guest could mend: a file that cannot be read, or a lack of git-lfs.
	Strict bool
	// Rescue is for that guest. It has eased limits, so it runs none of the agent's filters.
	Rescue bool
	// Disposable says that a snapshot has the files, so their modes may be changed to let git in.
	Disposable bool
}

func (r *Request) switches() map[string]*bool {
	return map[string]*bool{
		"--bundle": &r.Bundle, "--patch": &r.Patch, "--uncommitted": &r.Uncommitted, "--strict": &r.Strict, "--rescue": &r.Rescue, "--disposable": &r.Disposable,
	}
}

// Args returns Tool's arguments for the request.
func (r Request) Args() []string {
	args := []string{"--base=" + r.Base, "--store=" + r.Store}
	for name, set := range r.switches() {
		if *set {
			args = append(args, name)
		}
	}
	for _, path := range r.Written {
		args = append(args, "--written="+path)
	}
	for path, id := range r.Copied {
		args = append(args, "--copied="+id+":"+path)
	}
	return args
}

func parseRequest(args []string) (Request, error) {
	request := Request{Copied: Copied{}}
	switches := request.switches()
	for _, arg := range args {
		switch name, value, _ := strings.Cut(arg, "="); {
		case name == "--base" && (value == "" || git.IsID(value)):
			request.Base = value
		case name == "--store":
			request.Store = value
		case name == "--written":
			request.Written = append(request.Written, value)
		case name == "--copied":
			id, path, _ := strings.Cut(value, ":")
			request.Copied[path] = id
		case switches[arg] != nil:
			*switches[arg] = true
		default:
			return request, fmt.Errorf("bad argument %q", arg)
		}
	}
	return request, nil
}

// Summary describes the work.
type Summary struct {
	// Changed says that there is a bundle. Commit may still be the base, as when all the work is in a stash.
	Changed bool `json:"changed"`
	// Commit is the tip of the work.
	Commit string `json:"commit"`
	// Beside says that the bundle has more than the tip's history.
	Beside bool `json:"beside,omitempty"`
	api.Omissions
}

// Tool reads the work in the current directory, and returns an exit code. It changes nothing there
// unless the files are Disposable. Its stdout is for Read.
func Tool(args []string, stdout, stderr io.Writer) int {
	request, err := parseRequest(args)
	if err != nil {
		fmt.Fprintf(stderr, "%v\nusage: work [--base=COMMIT] [--store=DIR] [--written=PATH]… [--copied=[ID]:PATH]… [--bundle] [--patch] [--uncommitted] [--strict] [--rescue] [--disposable]\n", err)
		return 2
	}
	// Catching these lets the temporary files be removed.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	// A write then fails instead. The signal also comes when a git ends without having read its input.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	dir, err := os.Getwd()
	if err == nil {
		err = request.serve(ctx, dir, stdout)
	}
	if err != nil {
		fmt.Fprintf(stderr, "reading the work: %v\n", err)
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
	saved := &repository{}
	if r.Base != "" || !isEmptyDir(dir) {
		scratch, err := os.MkdirTemp(tempOutside(dir), "godel-work-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(scratch)
		saved, err = readWorkspace(ctx, r, dir, scratch)
		if r.Disposable && (err != nil || len(saved.LeftOut) > 0) && makeReadable(dir) {
			saved, err = readWorkspace(ctx, r, dir, scratch)
		}
		if err != nil {
			return err
		}
	}
	if err := frames.WriteJSON(frame.Header, saved.summary()); err != nil {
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

// Sink takes Tool's output. Each part may be nil.
type Sink struct {
	// Begin is called before anything is written.
	Begin         func(Summary)
	Bundle, Patch io.Writer
}

// Read takes Tool's output apart. It writes nothing if the work is unchanged. After an error, what it
// wrote is incomplete.
func Read(from io.Reader, to Sink) (Summary, error) {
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
			if summary, err = parseSummary(payload); err == nil && to.Begin != nil {
				to.Begin(summary)
			}
		case kind == frame.End:
			return summary, nil
		case kind == bundleFrame && summary.Changed && to.Bundle != nil:
			_, err = to.Bundle.Write(payload)
		case kind == patchFrame && summary.Changed && to.Patch != nil:
			_, err = to.Patch.Write(payload)
		}
		if err != nil {
			return Summary{}, fmt.Errorf("reading the work: %w", err)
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
	summary.Omissions = bounded(summary.Omissions)
	return summary, nil
}
