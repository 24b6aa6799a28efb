package ociimage

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
)

const (
	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
	// maxLinks is low, because each link costs a pass over the layers.
	maxLinks = 8
)

// readFile returns a file as the layers together have it, or "" if they do not.
func readFile(ctx context.Context, layers []layer, name string) (string, error) {
	for index, links := len(layers)-1, 0; index >= 0; index-- {
		found, err := layers[index].find(ctx, name)
		switch {
		case err != nil:
			return "", fmt.Errorf("layer %d cannot be read: %w", index+1, err)
		case found.link != "" && links < maxLinks:
			// A hard link means the file as it was in that layer, and a symbolic one as it is in the end.
			name, links = found.link, links+1
			if index++; !found.isHard {
				index = len(layers)
			}
		case found.isFinal:
			return found.content, nil
		}
	}
	return "", nil
}

// layerLookup is what one layer says about a path.
type layerLookup struct {
	// isFinal says that the layers below do not matter.
	isFinal bool
	content string
	// link is the path to look for instead.
	link   string
	isHard bool
}

func (l layer) find(ctx context.Context, wanted string) (found layerLookup, err error) {
	stream, err := l.open()
	if err != nil {
		return found, err
	}
	defer stream.Close()
	covers := func(name string) bool { return strings.HasPrefix(wanted+"/", strings.TrimSuffix(name, "/")+"/") }
	for archive := tar.NewReader(watchedReader{ctx: ctx, reader: stream}); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// The digest is checked at the very end.
			_, err = io.Copy(io.Discard, watchedReader{ctx: ctx, reader: stream})
			return found, err
		} else if err != nil {
			return found, err
		}
		name := rooted(header.Name)
		dir, base := path.Split(name)
		removed, isWhiteout := strings.CutPrefix(base, whiteoutPrefix)
		switch {
		case base == opaqueWhiteout:
			found.isFinal = found.isFinal || covers(dir)
		case isWhiteout:
			found.isFinal = found.isFinal || (removed != "" && covers(dir+removed))
		case !covers(name) || name == "/" || (header.Typeflag == tar.TypeDir && name != wanted):
		case header.Typeflag == tar.TypeSymlink || header.Typeflag == tar.TypeLink:
			found = layerLookup{isFinal: true, link: path.Join(linkTarget(name, header), wanted[len(name):]), isHard: header.Typeflag == tar.TypeLink}
		case name == wanted:
			content, err := readDocument(archive, name)
			if err != nil {
				return found, err
			}
			found = layerLookup{isFinal: true, content: string(content)}
		default:
			found = layerLookup{isFinal: true}
		}
	}
}
