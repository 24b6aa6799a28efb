package filesync

import (
	"context"
	"io"
	"os"
)

// localSide is a folder on the machine that this process runs on.
type localSide struct {
	ctx  context.Context
	path string
	// personal is the text of the user's own ignore file.
	personal []byte
}

func (d localSide) use(work func(*folder) error) error {
	f, err := openFolder(d.ctx, d.path)
	if err != nil {
		return err
	}
	defer f.close()
	return work(f)
}

func (d localSide) create() error { return os.MkdirAll(d.path, 0o777) }

func (d localSide) hash(paths []string) (outcomes []outcome, err error) {
	err = d.use(func(f *folder) error {
		outcomes = f.hash(paths)
		return f.ctx.Err()
	})
	return outcomes, err
}

// Transport runs Tool in the sandbox on a request, and returns what it writes. Any failure of Tool
// is an error from Transport or from reading.
type Transport func(ctx context.Context, request io.Reader) (io.ReadCloser, error)

// remoteSide is the folder in the sandbox.
type remoteSide struct {
	transport Transport
	path      string
	// last is the latest listing, which Tool does not send again.
	last       listing
	lastDigest string
}

func (r *remoteSide) call(ctx context.Context, wanted operation, write func(encoder) error, read func(*decoder)) error {
	request, writing := io.Pipe()
	written := make(chan struct{})
	go func() {
		defer close(written)
		to := newEncoder(writing)
		to.number(protocolVersion)
		to.number(uint64(wanted))
		to.text(r.path)
		err := write(to)
		if err == nil {
			err = to.Flush()
		}
		writing.CloseWithError(err)
	}()
	defer func() {
		_ = request.Close()
		<-written
	}()
	answer, err := r.transport(ctx, request)
	if err != nil {
		return err
	}
	defer answer.Close()
	from := newDecoder(answer)
	read(from)
	return from.end()
}

func (r *remoteSide) scan(ctx context.Context, asked tracked) (listing, error) {
	var found listing
	var digest string
	err := r.call(ctx, opScan, func(to encoder) error {
		to.text(r.lastDigest)
		to.tracked(asked)
		return nil
	}, func(from *decoder) {
		if found, digest = r.last, from.text(); digest != r.lastDigest || digest == "" {
			found = from.listing()
		}
	})
	if err != nil {
		return found, err
	}
	r.last, r.lastDigest = found, digest
	return found, nil
}

func listOfPaths(paths []string) func(encoder) error {
	return func(to encoder) error {
		encodeList(to, paths, to.text)
		return nil
	}
}

func (r *remoteSide) create(ctx context.Context) error {
	return r.call(ctx, opCreate, func(encoder) error { return nil }, func(from *decoder) { from.flag() })
}

func (r *remoteSide) hash(ctx context.Context, paths []string) (outcomes []outcome, err error) {
	err = r.call(ctx, opHash, listOfPaths(paths), func(from *decoder) { outcomes = from.outcomes(len(paths)) })
	return outcomes, err
}

func pathsWithContent(changes []change) (paths []string) {
	for _, c := range changes {
		if c.hasContent() {
			paths = append(paths, c.path)
		}
	}
	return paths
}

// push makes changes in the sandbox, with contents from source.
func (r *remoteSide) push(source *folder, changes []change, progress func(int)) (outcomes []outcome, err error) {
	err = r.call(source.ctx, opApply, func(to encoder) error {
		encodeList(to, changes, to.change)
		return source.send(to, pathsWithContent(changes), progress)
	}, func(from *decoder) { outcomes = from.outcomes(len(changes)) })
	return outcomes, err
}

// pull makes changes in target, with contents from the sandbox, which so chooses no path.
func (r *remoteSide) pull(target *folder, changes []change, progress func(int)) (outcomes []outcome, err error) {
	paths := pathsWithContent(changes)
	if len(paths) == 0 {
		return target.apply(changes, new(decoder), progress)
	}
	err = r.call(target.ctx, opRead, listOfPaths(paths), func(from *decoder) {
		var err error
		outcomes, err = target.apply(changes, from, progress)
		from.fail(err)
	})
	return outcomes, err
}
