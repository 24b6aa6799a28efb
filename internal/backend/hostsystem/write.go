package hostsystem

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/pkg/driver"
)

// Write makes the files that are at or below top in dir, which stands for top and must not be there yet. It
// returns the owners that they are yet to get, on the default template.
func (f Files) Write(dir, top string) (map[string]driver.Ownership, error) {
	owners := map[string]driver.Ownership{".": {Owner: ownerOf(File{})}}
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return nil, err
	}
	for _, name := range f.Paths() {
		below, inside := strings.CutPrefix(name, strings.TrimSuffix(top, "/")+"/")
		if !inside {
			continue
		}
		file := f[name]
		// The host may be upgrading its packages.
		if err := file.write(dir + "/" + below); errors.Is(err, fs.ErrNotExist) && file.Source != "" {
			continue
		} else if err != nil {
			return nil, err
		}
		owners[below] = driver.Ownership{Owner: ownerOf(file), SetID: file.Mode & (syscall.S_ISUID | syscall.S_ISGID)}
	}
	return owners, nil
}

func ownerOf(file File) driver.Owner {
	return driver.Owner{User: driver.IDOf(file.User, jail.UserID), Group: driver.IDOf(file.Group, jail.UserID)}
}

func (f File) write(name string) error {
	switch f.Mode & syscall.S_IFMT {
	case syscall.S_IFLNK:
		return os.Symlink(f.Content, name)
	case syscall.S_IFDIR:
		return errors.Join(os.Mkdir(name, 0o700), syscall.Chmod(name, f.Mode&0o1777|0o700))
	}
	var content io.Reader = strings.NewReader(f.Content)
	var info fs.FileInfo
	if f.Source != "" {
		source, err := os.Open(f.Source)
		if err != nil {
			return err
		}
		defer source.Close()
		content = source
		info, _ = source.Stat()
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	if err := errors.Join(err, file.Chmod(fs.FileMode(f.Mode).Perm()), file.Close()); err != nil || info == nil {
		return err
	}
	// Apt asks its servers for what is newer than its lists.
	return os.Chtimes(name, info.ModTime(), info.ModTime())
}
