package guest

import (
	"crypto/rand"
	"errors"
	"os"
	"path"
	"path/filepath"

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
	if err := writeBelow(path.Dir(guestwire.PrivateDir), path.Join(path.Base(guestwire.PrivateDir), string(c.Path)), c); err != nil {
		return cannot("write", []byte(path.Join(guestwire.PrivateDir, string(c.Path))), err)
	}
	return nil
}

// writeBelow follows no link out of dir, which would put the file where a snapshot finds it.
func writeBelow(dir, name string, c *call) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(path.Dir(name), 0o700); err != nil {
		return err
	}
	partial := path.Join(path.Dir(name), "."+rand.Text())
	file, err := root.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o400)
	if err != nil {
		return err
	}
	if err = errors.Join(copyPooled(file, c.upload), file.Close()); err == nil {
		err = root.Rename(partial, name)
	}
	if err != nil {
		_ = root.Remove(partial)
	}
	return err
}
