package buildstep

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Copy writes the next archive of the input.
type Copy struct {
	// Destination is absolute. With a final "/" it is a folder, whatever is there now.
	Destination string `json:"destination"`
	// Owner and Mode are COPY's --chown and --chmod.
	Owner string `json:"owner,omitempty"`
	Mode  string `json:"mode,omitempty"`
}

type extractor struct {
	*Copy
	owner  *owner
	buffer []byte
	// folders get their times when they are full.
	folders []File
	// lastFolder is known to exist.
	lastFolder string
	// renamed is the file that has taken the destination's name.
	renamed string
}

// archive is one of the input's, whose next entry can be looked at before it is written.
type archive struct {
	*tar.Reader
	// next is nil at the end.
	next *tar.Header
}

func openArchive(input io.Reader) (*archive, error) {
	opened := &archive{Reader: tar.NewReader(input)}
	return opened, opened.advance()
}

func (a *archive) advance() (err error) {
	if a.next, err = a.Next(); errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (c *Copy) perform(input io.Reader) error {
	files, err := openArchive(input)
	if err != nil {
		return err
	}
	return c.extract(files)
}

func (c *Copy) extract(files *archive) (err error) {
	x := extractor{Copy: c, buffer: make([]byte, bufferSize)}
	if x.owner, err = findOwner(c.Owner); err != nil {
		return err
	}
	for files.next != nil {
		if err := x.write(files.next, files); err != nil {
			return err
		}
		if err := files.advance(); err != nil {
			return err
		}
	}
	for _, folder := range slices.Backward(x.folders) {
		setTime(folder)
	}
	return nil
}

// findOwner gives a lone number the group of the same number, as Docker does.
func findOwner(setting string) (*owner, error) {
	if setting == "" {
		return nil, nil
	}
	if id, err := strconv.ParseUint(setting, 10, 31); err == nil {
		return &owner{int(id), int(id)}, nil
	}
	user, err := findUser(setting)
	return &owner{user.UID, user.GID}, err
}

func (x *extractor) place(header *tar.Header) (string, error) {
	if !IsLoose(header) || strings.HasSuffix(x.Destination, "/") {
		return path.Join(x.Destination, inside(header.Name)), nil
	}
	if info, err := os.Stat(x.Destination); err == nil && info.IsDir() {
		return path.Join(x.Destination, header.Name), nil
	}
	if x.renamed != "" {
		return "", fmt.Errorf("both %s and %s would become %s; end it with / to make it a folder", x.renamed, header.Name, x.Destination)
	}
	x.renamed = header.Name
	resolved, err := Tree{Root: "/"}.resolve(x.Destination)
	return path.Join("/", resolved), err
}

func (x *extractor) enter(folder string) (err error) {
	if folder != x.lastFolder {
		x.lastFolder = folder
		_, err = makeFolders(folder, x.owner)
	}
	return err
}

func (x *extractor) write(header *tar.Header, content io.Reader) error {
	target, err := x.place(header)
	if err != nil {
		return err
	}
	file := File{Header: header, Path: target}
	if header.Typeflag == tar.TypeDir {
		return x.writeFolder(file)
	}
	if err := x.enter(path.Dir(target)); err != nil {
		return err
	}
	if err := unix.Unlink(target); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s cannot be replaced by a file: %w", target, err)
	}
	switch header.Typeflag {
	case tar.TypeLink:
		return os.Link(path.Join(x.Destination, inside(header.Linkname)), target)
	case tar.TypeSymlink:
		if err = os.Symlink(header.Linkname, target); err == nil {
			err = x.attributesOf(header).owner.set(target)
		}
	default:
		if err = x.writeFile(target, content); err == nil {
			err = x.attributesOf(header).set(target)
		}
	}
	setTime(file)
	return err
}

// writeFolder leaves the destination itself as it is, and a link to a folder too.
func (x *extractor) writeFolder(folder File) error {
	if err := x.enter(folder.Path); err != nil || inside(folder.Name) == "." {
		return err
	}
	if info, err := os.Lstat(folder.Path); err != nil || !info.IsDir() {
		return err
	}
	x.folders = append(x.folders, folder)
	return x.attributesOf(folder.Header).set(folder.Path)
}

func (x *extractor) writeFile(target string, content io.Reader) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	// The wrapper hides ReadFrom, which would allocate a buffer for every file.
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, x.buffer)
	return errors.Join(err, file.Close())
}

func (x *extractor) attributesOf(header *tar.Header) attributes {
	wanted := attributes{owner{header.Uid, header.Gid}, uint32(header.Mode & 0o7777)}
	if x.owner != nil {
		wanted.owner = *x.owner
	}
	if x.Mode != "" {
		wanted.Mode, _ = ChangeMode(x.Mode, wanted.Mode, header.Typeflag == tar.TypeDir)
	}
	return wanted
}

// setTime may fail, since not every file system keeps a link's time.
func setTime(file File) {
	if modified, err := unix.TimeToTimespec(file.ModTime); err == nil {
		_ = unix.UtimesNanoAt(unix.AT_FDCWD, file.Path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
	}
}
