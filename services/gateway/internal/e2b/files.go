package e2b

import (
	"cmp"
	"compress/gzip"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
)

// attributePrefix starts the extended attributes that hold a file's metadata.
const attributePrefix = "e2b."

var fileTypes = map[api.FileKind]string{api.KindFile: "FILE_TYPE_FILE", api.KindFolder: "FILE_TYPE_DIRECTORY", api.KindLink: "FILE_TYPE_SYMLINK"}

func entryOf(entry api.Entry) *e2bwire.Entry {
	mode := fs.FileMode(entry.Mode).Perm()
	described := &e2bwire.Entry{
		Name: path.Base(entry.Path), Path: entry.Path, Type: fileTypes[cmp.Or(entry.TargetKind, entry.Kind)], Size: entry.Size, Mode: uint32(mode),
		Permissions: (mode | map[api.FileKind]fs.FileMode{api.KindFolder: fs.ModeDir, api.KindLink: fs.ModeSymlink}[entry.Kind]).String(),
		Owner:       entry.Owner, Group: entry.Group, ModifiedTime: entry.ModifiedAt, Metadata: map[string]string{},
		SymlinkTarget: entry.Target, IsSymlink: entry.Kind == api.KindLink,
	}
	if described.IsSymlink && !path.IsAbs(entry.Target) {
		described.SymlinkTarget = path.Join(path.Dir(entry.Path), entry.Target)
	}
	for name, value := range entry.Attributes {
		if key, ours := strings.CutPrefix(name, attributePrefix); ours {
			described.Metadata[key] = value
		}
	}
	return described
}

func withEntry(entry api.Entry, err error) (any, error) {
	return map[string]any{"entry": entryOf(entry)}, err
}

func (c *call) stat(wanted *e2bwire.FileCall) (any, error) {
	return withEntry(c.godel.Stat(c.ctx, c.sandbox.ID, c.account.resolve(wanted.Path)))
}

func (c *call) makeFolder(wanted *e2bwire.FileCall) (any, error) {
	name := c.account.resolve(wanted.Path)
	entry, err := c.godel.MakeFolder(c.ctx, c.sandbox.ID, name)
	if api.HasCode(err, api.CodeConflict) {
		if there, _ := c.godel.Stat(c.ctx, c.sandbox.ID, name); cmp.Or(there.TargetKind, there.Kind) != api.KindFolder {
			err = api.Invalidf("path", "%s exists, and is not a folder", name)
		}
	}
	return withEntry(entry, err)
}

func (c *call) move(wanted *e2bwire.FileCall) (any, error) {
	return withEntry(c.godel.Move(c.ctx, c.sandbox.ID, c.account.resolve(wanted.Source), c.account.resolve(wanted.Destination)))
}

func (c *call) listFolder(wanted *e2bwire.FileCall) (any, error) {
	if wanted.Depth > 1 {
		if err := httpapi.AdmitLarge(c.ctx); err != nil {
			return nil, err
		}
	}
	entries, err := c.godel.ListFolder(c.ctx, c.sandbox.ID, c.account.resolve(wanted.Path), max(wanted.Depth, 1))
	listed := make([]*e2bwire.Entry, len(entries))
	for index, entry := range entries {
		listed[index] = entryOf(entry)
	}
	return map[string]any{"entries": listed}, err
}

func (c *call) remove(wanted *e2bwire.FileCall) (any, error) {
	if wanted.Path == "" {
		return nil, api.Invalidf("path", "is empty")
	}
	if err := c.godel.Delete(c.ctx, c.sandbox.ID, c.account.resolve(wanted.Path)); !api.HasCode(err, api.CodeNotFound) {
		return nil, err
	}
	return nil, nil
}

// onFiles makes a call of a function on the contents of files, which a token or a signature allows.
func onFiles(operation string, serve func(*call) error) func(*call) error {
	enterAndServe := func(c *call) (err error) {
		token := c.r.Header.Get(e2bwire.AccessTokenHeader)
		if token == "" && c.query("signature") != "" {
			if token, err = c.signer(operation); err != nil {
				return err
			}
		}
		if err := c.enter(token); err != nil {
			return err
		}
		if c.account, err = c.sandbox.accountOf(c.query("username")); err != nil {
			return err
		}
		return serve(c)
	}
	return func(c *call) error {
		// A signed URL is for pages of any origin.
		c.w.Header().Set("Access-Control-Allow-Origin", "*")
		err := enterAndServe(c)
		switch {
		case api.HasCode(err, api.CodeNotRunning):
			return gone(c.sandbox.publicID)
		case api.HasCode(err, api.CodeExhausted):
			return refuse(http.StatusInsufficientStorage, "%v", err)
		}
		return err
	}
}

func (c *call) readFile() error { return c.download(c.account.resolve(c.query("path"))) }

// download breaks the connection if it fails midway, so that a part never looks whole.
func (c *call) download(name string) error {
	c.w.Header().Set("Content-Type", "application/octet-stream")
	c.w.Header().Set("X-Content-Type-Options", "nosniff")
	body := &countingWriter{to: c.w}
	err := c.godel.ReadFile(c.ctx, c.sandbox.ID, name, body)
	if err != nil && body.count > 0 {
		panic(http.ErrAbortHandler)
	}
	return err
}

type countingWriter struct {
	to    io.Writer
	count int
}

func (w *countingWriter) Write(data []byte) (int, error) {
	w.count += len(data)
	return w.to.Write(data)
}

type writtenFile struct {
	Name     string            `json:"name"`
	Path     string            `json:"path"`
	Type     string            `json:"type"`
	Metadata map[string]string `json:"metadata,omitempty"`
}

func (c *call) writeFiles() error {
	if c.r.Header.Get("Content-Encoding") == "gzip" {
		unpacked, err := gzip.NewReader(c.r.Body)
		if err != nil {
			return api.Errorf(api.CodeInvalid, "the body is not gzip: %v", err)
		}
		c.r.Body = unpacked
	}
	written := []writtenFile{}
	if err := c.eachUpload(func(name string, content io.Reader) error {
		file, err := c.writeFile(cmp.Or(c.query("path"), name), content)
		written = append(written, file)
		return err
	}); err != nil {
		return err
	}
	return c.reply(http.StatusOK, written)
}

func (c *call) eachUpload(use func(name string, content io.Reader) error) error {
	if !strings.HasPrefix(c.r.Header.Get("Content-Type"), "multipart/") {
		return use("", c.r.Body)
	}
	parts, err := c.r.MultipartReader()
	for err == nil {
		var part *multipart.Part
		if part, err = parts.NextRawPart(); err != nil || part.FormName() != "file" {
			continue
		}
		// Part.FileName would drop the folders.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		if err := use(disposition["filename"], part); err != nil {
			return err
		}
	}
	if err == io.EOF { //nolint:errorlint // A form that breaks off wraps it.
		return nil
	}
	return api.Errorf(api.CodeInvalid, "the form cannot be read: %v", err)
}

func (c *call) writeFile(name string, content io.Reader) (writtenFile, error) {
	if name == "" {
		return writtenFile{}, api.Invalidf("path", "is empty")
	}
	name = c.account.resolve(name)
	file, change := writtenFile{path.Base(name), name, "file", map[string]string{}}, api.EntryChange{Attributes: map[string]string{}}
	for header, values := range c.r.Header {
		if key, isMetadata := strings.CutPrefix(strings.ToLower(header), "x-metadata-"); isMetadata {
			file.Metadata[key], change.Attributes[attributePrefix+key] = values[0], values[0]
		}
	}
	err := c.godel.WriteFile(c.ctx, c.sandbox.ID, name, 0, content)
	if err == nil && len(file.Metadata) > 0 {
		_, err = c.godel.ChangeEntry(c.ctx, c.sandbox.ID, name, change)
	}
	return file, err
}
