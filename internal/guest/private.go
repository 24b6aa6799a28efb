package guest

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

func (g *guest) writePrivate(c *call) error {
	if g.network == nil {
		return api.Errorf(api.CodeUnsupported, "a sandbox with isolation none has no private place for files")
	}
	if !filepath.IsLocal(string(c.Path)) {
		return api.Invalidf("path", "%q is not below %s", c.Path, guestwire.PrivateDir)
	}
	file := path.Join(guestwire.PrivateDir, string(c.Path))
	if err := writePrivateFile(file, c.upload); err != nil {
		return cannot("write", []byte(file), err)
	}
	if file == guestwire.BundleFile {
		g.network.hasNewTrust.Store(true)
	}
	return nil
}

// writePrivateFile follows no link out of the tmpfs, which would put the file where a snapshot finds it.
// Other users of the sandbox can read only what is in guestwire.PublicDir.
func writePrivateFile(file string, content io.Reader) error {
	tmpfs, top := path.Split(guestwire.PrivateDir)
	root, err := os.OpenRoot(tmpfs)
	if err != nil {
		return err
	}
	defer root.Close()
	name, dirMode, mode := strings.TrimPrefix(file, tmpfs), fs.FileMode(0o700), fs.FileMode(0o400)
	if strings.HasPrefix(file, guestwire.PublicDir+"/") {
		dirMode, mode = 0o755, 0o644
	}
	if err := errors.Join(root.MkdirAll(top, 0o755), root.MkdirAll(path.Dir(name), dirMode)); err != nil {
		return err
	}
	partial := path.Join(path.Dir(name), "."+rand.Text())
	to, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if err = errors.Join(copyPooled(to, content), to.Close()); err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial)
	}
	return err
}
