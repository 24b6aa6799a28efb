// Package ociimage reads a container image from a registry, an OCI layout or a `docker save` file.
//
// Open fetches all of it, a few layers at a time, into files without names, so nothing is left
// after Close or a crash. No path of an image reaches the disk. Errors are api.Errors about the
// field "image".
package ociimage

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"godel.dev/godel/internal/base/account"
	"godel.dev/godel/pkg/api"
)

const (
	// maxDocumentSize bounds a manifest, an index, a configuration and /etc/passwd.
	maxDocumentSize = 16 << 20
	maxLayers       = 1024
)

// Options may be zero.
type Options struct {
	// Dir is where downloads take their space. It is made if need be, and defaults to os.TempDir.
	Dir string
	// Progress gets a whole line with each Write, and only during Open.
	Progress io.Writer
}

// Image is an image for this host's platform.
type Image struct {
	// Digest is that of its manifest or, in a `docker save` file, that of its configuration.
	Digest string
	Env    map[string]string
	// WorkingDir is absolute, or "" if the image names none.
	WorkingDir string
	User       account.User
	// Shell and OnBuild are for a Dockerfile that builds on it, and RemoteUser for a devcontainer.
	Shell, OnBuild []string
	RemoteUser     string

	layers  []layer
	options Options

	mutex sync.Mutex
	held  []io.Closer
}

// contents are an image's parts, wherever they came from.
type contents struct {
	digest v1.Hash
	config *v1.ConfigFile
	blobs  []*io.SectionReader
}

// Open takes a registry's reference, oci:/path[:tag], docker-archive:/path[:tag], or an absolute
// path of either kind, or api.ScratchImage. A registry gets Docker's credentials, and plain HTTP only on loopback.
func Open(ctx context.Context, source string, options Options) (*Image, error) {
	image := &Image{options: options}
	if err := image.load(ctx, source); err != nil {
		_ = image.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		code := api.CodeInvalid
		if described, ok := errors.AsType[*api.Error](err); ok {
			code = described.Code
		}
		return nil, api.FieldErrorf(code, "image", "%.300s: %.1000s", source, err.Error())
	}
	return image, nil
}

func (i *Image) load(ctx context.Context, source string) (err error) {
	if source == api.ScratchImage {
		return nil
	}
	var found contents
	if local, isLocal := localPath(source); isLocal {
		found, err = i.readLocal(ctx, local)
	} else {
		found, err = i.pull(ctx, source)
	}
	if err != nil {
		return err
	}
	for index, blob := range found.blobs {
		i.layers = append(i.layers, layer{blob, found.config.RootFS.DiffIDs[index]})
	}
	settings := found.config.Config
	i.Digest, i.Env = found.digest.String(), map[string]string{}
	i.Shell, i.OnBuild, i.RemoteUser = settings.Shell, settings.OnBuild, remoteUser(settings.Labels)
	for _, entry := range settings.Env {
		if name, value, isSet := strings.Cut(entry, "="); isSet && name != "" && !strings.Contains(entry, "\x00") {
			i.Env[name] = value
		}
	}
	if settings.WorkingDir != "" {
		i.WorkingDir = path.Join("/", settings.WorkingDir)
	}
	i.User, err = ResolveUser(settings.User, func(name string) (string, error) { return readFile(ctx, i.layers, name) })
	return err
}

func parseConfig(raw []byte, layers int) (*v1.ConfigFile, error) {
	config, err := v1.ParseConfigFile(bytes.NewReader(raw))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its configuration cannot be read: %w", err)
	case layers > maxLayers:
		return nil, fmt.Errorf("it has %d layers, and the limit is %d", layers, maxLayers)
	case len(config.RootFS.DiffIDs) != layers:
		return nil, fmt.Errorf("it is damaged or not a container image: it has %d layers and its configuration names %d", layers, len(config.RootFS.DiffIDs))
	}
	own := v1.Platform{OS: cmp.Or(config.OS, host.OS), Architecture: cmp.Or(config.Architecture, host.Architecture)}
	if !runsHere(own) {
		return nil, wrongPlatform([]string{own.String()})
	}
	return config, nil
}

// Layers opens each layer as an uncompressed tar archive, bottom first and as often as is wanted. A
// reader ends in an error instead of io.EOF if the layer is not what the image says.
func (i *Image) Layers() []func() (io.ReadCloser, error) {
	openers := make([]func() (io.ReadCloser, error), len(i.layers))
	for index, layer := range i.layers {
		openers[index] = layer.open
	}
	return openers
}

// Close frees the downloads.
func (i *Image) Close() error {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	var errs []error
	for _, file := range i.held {
		errs = append(errs, file.Close())
	}
	i.held = nil
	return errors.Join(errs...)
}

func (i *Image) hold(file io.Closer) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.held = append(i.held, file)
}

func (i *Image) report(format string, args ...any) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	if i.options.Progress != nil {
		fmt.Fprintf(i.options.Progress, format+"\n", args...)
	}
}
