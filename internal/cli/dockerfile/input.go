package dockerfile

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"strings"
	"time"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

const bufferSize = 256 << 10

// emit takes a file, with a function that writes its content.
type emit func(header *tar.Header, content func(io.Writer) error) error

// feed gives the files of one source.
type feed func(emit) error

func (b *builder) copyFrom(reader io.Reader) func(io.Writer) error {
	return func(to io.Writer) error {
		_, err := io.CopyBuffer(to, struct{ io.Reader }{reader}, b.buffer)
		return err
	}
}

// without leaves out what a source excludes.
func (s source) without(next emit) emit {
	if len(s.exclude) == 0 {
		return next
	}
	hides, _ := hider(s.exclude)
	return func(header *tar.Header, content func(io.Writer) error) error {
		if header.Name == "." {
			return next(header, content)
		}
		switch hidden, whole := hides(header.Name); {
		case !hidden:
			return next(header, content)
		case whole && header.Typeflag == tar.TypeDir:
			return fs.SkipDir
		}
		return nil
	}
}

// readContext returns the digest of a source's files. If to is given, it gets them too.
func (b *builder) readContext(source source, to emit) (string, error) {
	sum := sha256.New()
	each := source.without(func(header *tar.Header, content func(io.Writer) error) error {
		if describe(sum, header); to == nil {
			return content(sum)
		}
		return to(header, func(archive io.Writer) error { return content(io.MultiWriter(archive, sum)) })
	})
	buffer := make([]byte, bufferSize)
	err := source.context.walk(source.selection, func(file buildstep.File) error {
		return each(file.Header, func(to io.Writer) error { return file.CopyTo(to, buffer) })
	})
	return sumOf(sum), err
}

// contextDigest reads each source once in a build.
func (b *builder) contextDigest(source source) (_ string, err error) {
	key := hashOf(source.context.tree.Root, source.context.ignoreFile, source.selection, source.exclude)
	if b.digests[key] == "" {
		b.digests[key], err = b.readContext(source, nil)
	}
	return b.digests[key], err
}

// identify returns what stands for a source in its step's name. It builds the stage that the source is from.
func (b *builder) identify(ctx context.Context, source source) (_ string, err error) {
	var files any
	switch {
	case source.document != nil:
		files = []string{source.document.name, source.document.content}
	case source.url != "":
		files = []string{source.url, source.checksum}
	case source.context != nil:
		files, err = b.contextDigest(source)
	default:
		var from built
		if from, err = b.build(ctx, source.from); err == nil {
			files = []any{from.template.Build, from.scope.folders, source.selection, source.exclude}
		}
	}
	return hashOf(files, source.unpack), err
}

// open fetches what a source needs a sandbox for. That happens before its step starts, so a quota of one sandbox will do.
func (b *builder) open(ctx context.Context, source source) (feed, error) {
	switch {
	case source.document != nil:
		return b.looseFile(source.document.name, 0o644, io.NewSectionReader(strings.NewReader(source.document.content), 0, int64(len(source.document.content)))), nil
	case source.url != "":
		return b.download(ctx, source)
	case source.context == nil:
		return b.export(ctx, source)
	}
	return func(to emit) error {
		expected, _ := b.contextDigest(source)
		// Other files must not be cached under this step's name.
		digest, err := b.readContext(source, to)
		if err == nil && digest != expected {
			return api.Errorf(api.CodeConflict, "the files changed while they were copied; build again")
		}
		return err
	}, nil
}

func (b *builder) looseFile(name string, mode int64, content *io.SectionReader) feed {
	return func(to emit) error {
		header := &tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: mode, Size: content.Size(), ModTime: time.Now()}
		buildstep.MarkLoose(header)
		return to(header, b.copyFrom(io.NewSectionReader(content, 0, content.Size())))
	}
}

func (b *builder) export(ctx context.Context, source source) (feed, error) {
	from, err := b.build(ctx, source.from)
	if err != nil {
		return nil, err
	}
	spec, _ := json.Marshal(buildstep.Step{Version: buildstep.Version, Folders: from.scope.folders, Export: &source.selection})
	output, err := b.capture(ctx, api.Spawn{Template: from.template.Ref()},
		api.Exec{Command: buildstep.Command(), Workdir: "/", Env: map[string]string{buildstep.Variable: string(spec)}})
	return func(to emit) error {
		return b.eachInArchive(tar.NewReader(bufio.NewReaderSize(io.NewSectionReader(output, 0, output.Size()), bufferSize)), source.without(to))
	}, err
}

func (b *builder) eachInArchive(archive *tar.Reader, to emit) error {
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = to(header, b.copyFrom(archive))
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
}

// download runs in a sandbox, so that a Dockerfile reaches no more with ADD than with RUN.
func (b *builder) download(ctx context.Context, source source) (feed, error) {
	const script = `command -v curl >/dev/null || { echo "ADD needs curl on the node's host; use RUN to download this" >&2; exit 127; }
exec curl --fail --silent --show-error --location --globoff --url "$URL"`
	output, err := b.capture(ctx, api.Spawn{Allow: b.rules()}, api.Exec{Command: []string{"/bin/sh", "-c", script}, Env: map[string]string{"URL": source.url}})
	if err != nil {
		return nil, err
	}
	if sum := sha256.New(); source.checksum != "" {
		if _, err := io.Copy(sum, output); err != nil {
			return nil, err
		}
		if found := hex.EncodeToString(sum.Sum(nil)); found != source.checksum {
			return nil, api.Errorf(api.CodeInvalid, "the download has sha256:%s, and not the --checksum", found)
		}
	}
	address, err := url.Parse(source.url)
	if err != nil {
		return nil, err
	}
	return b.looseFile(cmp.Or(strings.Trim(path.Base(path.Join("/", address.Path)), "/"), "__unnamed__"), 0o600, output), nil
}

// capture runs a command in a sandbox of its own, and keeps the output in a file until the step is over.
func (b *builder) capture(ctx context.Context, spawn api.Spawn, command api.Exec) (*io.SectionReader, error) {
	file, err := b.spool()
	if err != nil {
		return nil, err
	}
	// The TTL is for a caller that is killed.
	spawn.Resources, spawn.Ephemeral, spawn.TTL = b.request.Resources, true, api.Duration(time.Hour)
	spawn.Backend, spawn.Isolation = b.request.Backend, b.request.Isolation
	sandbox, err := b.server.Spawn(ctx, spawn, client.SpawnOptions{Team: b.team, NoWait: true})
	if err != nil {
		return nil, err
	}
	defer b.stop(ctx, sandbox.ID)
	if running, err := b.server.WaitRunning(ctx, sandbox.ID); err != nil || running.StartError() != nil {
		return nil, cmp.Or(err, running.StartError())
	}
	var complaint bytes.Buffer
	exit, err := b.server.Exec(ctx, sandbox.ID, command, client.Streams{Stdout: file, Stderr: &complaint})
	if err != nil {
		return nil, err
	}
	if exit.Code != 0 {
		return nil, api.Errorf(api.CodeInvalid, "%.1000s", cmp.Or(oneLine(complaint.String()), fmt.Sprint("reading its source ended with ", exit.Code)))
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(file, 0, size), err
}

// openInputs returns a function that writes a step's input. An archive that fails has no end, which fails the step.
func (b *builder) openInputs(ctx context.Context, inputs [][]source) (func(io.Writer) error, error) {
	feeds := make([][]feed, len(inputs))
	for index, sources := range inputs {
		for _, source := range sources {
			opened, err := b.open(ctx, source)
			if err != nil {
				return nil, err
			}
			if source.unpack {
				opened = b.unpacking(opened)
			}
			feeds[index] = append(feeds[index], opened)
		}
	}
	return func(to io.Writer) error {
		buffered := bufio.NewWriterSize(to, bufferSize)
		for _, parts := range feeds {
			if err := writeArchive(buffered, parts); err != nil {
				return err
			}
		}
		return buffered.Flush()
	}, nil
}

func writeArchive(to io.Writer, feeds []feed) error {
	archive := tar.NewWriter(to)
	for _, feed := range feeds {
		if err := feed(func(header *tar.Header, content func(io.Writer) error) error {
			header.Format = tar.FormatPAX
			if err := archive.WriteHeader(header); err != nil {
				return err
			}
			return content(archive)
		}); err != nil {
			return err
		}
	}
	return archive.Close()
}
