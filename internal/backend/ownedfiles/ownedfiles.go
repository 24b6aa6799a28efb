// Package ownedfiles handles the files of jails on the host, whichever of a jail's users owns them.
//
// Root can do that itself. An ordinary user has the rights only inside the jailer's user namespace, and so
// has the jailer run this package's Tool. The whole driver cannot run in there: ssh and sudo refuse to work
// where the host's root looks like nobody.
package ownedfiles

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/confine/cgroup"
	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/workspace/overlaystream"
	"godel.dev/godel/pkg/driver"
)

// Role is the argument that makes godel-guest the Tool.
const Role = "owned-files"

// Access is a driver's way to the files. Its zero value does everything itself, as one user.
type Access struct {
	// HostID and Others are as in the jailer's Config. Jailer is needed only if HostID is 0.
	HostID int
	Others driver.HostIDs
	Jailer *jail.Jailer
}

func (a Access) needsTool() bool { return a.HostID == 0 && a.Jailer != nil }

// request is one of the Tool's jobs. Paths in a sandbox are bytes, which need not be UTF-8.
type request struct {
	Remove  string          `json:"remove,omitempty"`
	Export  string          `json:"export,omitempty"`
	Measure *hostenv.Places `json:"measure,omitempty"`
	Freeze  *cgroup.Group   `json:"freeze,omitempty"`
	Guest   int             `json:"guest,omitempty"`
	Dir     string          `json:"dir,omitempty"`
	Owners  []ownedFile     `json:"owners,omitempty"`
}

type ownedFile struct {
	Path []byte
	driver.Ownership
}

// SetOwners is driver.OwnerKeeper's.
func (a Access) SetOwners(ctx context.Context, dir string, owners map[string]driver.Ownership) error {
	files := make([]ownedFile, 0, len(owners))
	for path, ownership := range owners {
		files = append(files, ownedFile{[]byte(path), ownership})
	}
	switch {
	case a.Others == driver.HostIDs{}:
		for index := range files {
			files[index].Ownership = driver.Ownership{}
		}
		if a.HostID == 0 {
			return nil
		}
	case a.needsTool():
		return a.run(ctx, request{Dir: dir, Owners: files}, io.Discard)
	}
	return setOwners(dir, files, a.HostID)
}

// setOwners takes the id of driver.Own, after which the others follow.
func setOwners(dir string, files []ownedFile, first int) error {
	// No link is on the way to a file, so this is only for paths that are too long for one call.
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		name, uid, gid := string(file.Path), first+int(file.User), first+int(file.Group)
		if err = os.Lchown(filepath.Join(dir, name), uid, gid); errors.Is(err, unix.ENAMETOOLONG) {
			err = root.Lchown(name, uid, gid)
		}
		if err == nil && file.SetID != 0 {
			err = addSetID(root, name, file.SetID)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func addSetID(root *os.Root, name string, bits uint32) error {
	info, err := root.Lstat(name)
	if err != nil || info.Mode().Type() == fs.ModeSymlink {
		return err
	}
	mode := info.Mode()
	for bit, flag := range map[uint32]fs.FileMode{unix.S_ISUID: fs.ModeSetuid, unix.S_ISGID: fs.ModeSetgid} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return root.Chmod(name, mode)
}

// RemoveAll also removes read-only folders, as Go's module cache and an overlay make them. No process of
// the sandbox may be left.
func (a Access) RemoveAll(dir string) error {
	if os.RemoveAll(dir) == nil {
		return nil
	}
	overlaystream.Part{Dir: dir}.OpenUp()
	err := os.RemoveAll(dir)
	if err != nil && a.needsTool() {
		return a.run(context.Background(), request{Remove: dir}, io.Discard)
	}
	return err
}

// Stream returns a driver.Folder's Stream for dir, or nil if this process can read all of it anyway.
func (a Access) Stream(dir string) func(context.Context) (io.ReadCloser, error) {
	if !a.needsTool() {
		return nil
	}
	return func(ctx context.Context) (io.ReadCloser, error) {
		stream, writing := io.Pipe()
		go func() { writing.CloseWithError(a.run(ctx, request{Export: dir}, writing)) }()
		return stream, nil
	}
}

// Measure adds up what the places take of the disk.
func (a Access) Measure(places hostenv.Places) hostenv.Usage {
	usage := places.Measure()
	if usage.Incomplete && a.needsTool() {
		var reply strings.Builder
		if a.run(context.Background(), request{Measure: &places}, &reply) == nil {
			_ = json.Unmarshal([]byte(reply.String()), &usage)
		}
	}
	return usage
}

// Freeze is the group's own. On cgroup v1 an ordinary user needs the Tool for the processes of a jail's other users.
func (a Access) Freeze(ctx context.Context, group cgroup.Group, guestPid int) error {
	err := group.Freeze(ctx, guestPid)
	if errors.Is(err, unix.EACCES) && a.needsTool() {
		return a.run(ctx, request{Freeze: &group, Guest: guestPid}, io.Discard)
	}
	return err
}

// succeeded is all that the Tool writes to its stderr if it did. A Tool that is killed writes nothing.
const succeeded = "done"

func (a Access) run(ctx context.Context, wanted request, output io.Writer) error {
	var ours, theirs [3]*os.File
	var errs [3]error
	theirs[0], ours[0], errs[0] = os.Pipe()
	ours[1], theirs[1], errs[1] = os.Pipe()
	ours[2], theirs[2], errs[2] = os.Pipe()
	closeAll := func(files [3]*os.File) {
		for _, file := range files {
			_ = file.Close()
		}
	}
	defer closeAll(ours)
	err := errors.Join(errs[:]...)
	if err == nil {
		err = a.Jailer.Run([]string{Role}, theirs[0], theirs[1], theirs[2])
	}
	if closeAll(theirs); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { closeAll(ours) })()
	if err := json.NewEncoder(ours[0]).Encode(wanted); err != nil {
		return err
	}
	if _, err := io.Copy(output, ours[1]); err != nil {
		return err
	}
	if verdict, _ := io.ReadAll(ours[2]); string(verdict) != succeeded {
		return fmt.Errorf("handling files as the sandboxes' root: %.500s", verdict)
	}
	return nil
}

// Tool does one request, in the jailer's user namespace. There driver.Own is 0.
func Tool(stdin io.Reader, stdout, stderr io.Writer) {
	var wanted request
	err := json.NewDecoder(stdin).Decode(&wanted)
	switch {
	case err != nil:
	case wanted.Remove != "":
		err = os.RemoveAll(wanted.Remove)
	case wanted.Freeze != nil:
		err = wanted.Freeze.Freeze(context.Background(), wanted.Guest)
	case wanted.Measure != nil:
		err = json.NewEncoder(stdout).Encode(wanted.Measure.Measure())
	case wanted.Export != "":
		err = overlaystream.Part{Dir: wanted.Export, OwnershipOf: func(_ string, stat *unix.Stat_t) driver.Ownership {
			return driver.Ownership{Owner: driver.HostIDs{User: 1, Group: 1}.OwnerOf(stat.Uid, stat.Gid)}
		}}.Write(stdout, nil)
	default:
		err = setOwners(wanted.Dir, wanted.Owners, 0)
	}
	if err != nil {
		_, _ = fmt.Fprint(stderr, err)
	} else {
		_, _ = fmt.Fprint(stderr, succeeded)
	}
}
