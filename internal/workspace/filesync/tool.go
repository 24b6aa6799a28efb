package filesync

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"godel.dev/godel/pkg/api"
)

// A request is this version, an operation, the folder's path, and what the operation takes.
const protocolVersion = 2

type operation uint8

const (
	// opScan takes the digest of an earlier listing and the paths to list even if ignored. It gives a digest
	// and, if that differs, the listing.
	opScan operation = iota
	// opHash takes paths and gives outcomes.
	opHash
	// opRead takes paths and gives contents.
	opRead
	// opApply takes changes and contents, and gives outcomes.
	opApply
	// opCreate makes the folder, and gives a 1.
	opCreate
)

// Tool answers one request inside a sandbox, with the workspace as the working directory. It reads the
// whole request before it writes, so the transport need not carry both ways at once.
func Tool(request io.Reader, answer io.Writer) error {
	from, to := newDecoder(request), newEncoder(answer)
	if version := from.upTo(1 << 32); from.err == nil && version != protocolVersion {
		return fmt.Errorf("this sandbox syncs by version %d and the client by version %d; use a godel that is as old as the server", protocolVersion, version)
	}
	wanted, path := operation(from.upTo(uint64(opCreate))), from.text()
	if from.err != nil {
		return from.err
	}
	// Without isolation the workspace is somewhere else.
	if inside, found := strings.CutPrefix(path+"/", api.Workspace+"/"); found {
		path = "./" + inside
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	if err := serve(localSide{ctx: context.Background(), path: path}, wanted, from, to); err != nil {
		return err
	}
	return to.Flush()
}

func serve(side localSide, wanted operation, from *decoder, to encoder) error {
	switch wanted {
	case opScan:
		known, asked := from.text(), from.tracked()
		if err := from.end(); err != nil {
			return err
		}
		found, err := side.scan(asked)
		if err != nil {
			return err
		}
		digest := found.digest()
		if to.text(digest); digest != known {
			to.listing(found)
		}
		return nil
	case opCreate:
		if err := from.end(); err != nil {
			return err
		}
		to.flag(true)
		return side.create()
	case opApply:
		changes := decodeList(from, from.change)
		if from.err != nil {
			return from.err
		}
		return side.use(func(f *folder) error {
			outcomes, err := f.apply(changes, from, nil)
			if err != nil {
				return err
			}
			if err := from.end(); err != nil {
				return err
			}
			to.outcomes(outcomes)
			return nil
		})
	}
	paths := decodeList(from, from.path)
	if err := from.end(); err != nil {
		return err
	}
	return side.use(func(f *folder) error {
		if wanted == opRead {
			return f.send(to, paths, nil)
		}
		to.outcomes(f.hash(paths))
		return nil
	})
}

func (l listing) digest() string {
	sum := sha256.New()
	to := newEncoder(sum)
	to.listing(l)
	_ = to.Flush()
	return string(sum.Sum(nil))
}

func (e encoder) listing(l listing) {
	e.flag(l.missing)
	encodeList(e, l.entries, e.listed)
	e.tracked(l.tracked)
}

// listing accepts only a tree: each path once, and after a directory that is its parent.
func (d *decoder) listing() listing {
	found := listing{missing: d.flag(), entries: decodeList(d, d.listed), tracked: d.tracked()}
	kinds := map[string]kind{"": directory}
	for _, each := range found.entries {
		if found.missing || each.kind == absent || kinds[each.path] != absent || kinds[parentOf(each.path)] != directory {
			d.fail(errors.New("malformed data: the listing is not of a tree"))
		}
		kinds[each.path] = each.kind
	}
	return found
}
