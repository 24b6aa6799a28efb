package snapstore

import (
	"bytes"
	"errors"
	"hash/crc32"
	"io"

	"github.com/restic/chunker"
)

const (
	// Files up to this size lie in the listing.
	maxInlineFile = 128
	// Files up to this size share chunks.
	maxSmallFile = 512 << 10

	minShared, usualShared, maxShared = 128 << 10, 256 << 10, maxChunk - maxSmallFile

	minCut, cutBits = 256 << 10, 19
	// Changing the polynomial would end deduplication with all that is stored.
	cutPolynomial = chunker.Pol(0x3DA3358B4DC173)
)

// packer cuts files into chunks.
type packer struct {
	upload *upload
	// The shared chunk that is being filled.
	open   *chunk
	space  *buffer
	filled int

	cutter *chunker.Chunker
}

// addFile reads a file that has no holes. It may turn out shorter than e.size.
func (p *packer) addFile(e *entry, from io.Reader) (err error) {
	if e.size > maxInlineFile {
		e.size, err = p.addRange(e, 0, e.size, from)
		return err
	}
	var data [maxInlineFile]byte
	count, err := readUpTo(from, data[:e.size])
	e.data, e.size = string(data[:count]), int64(count)
	return err
}

// readUpTo is io.ReadFull for which the end is no error.
func readUpTo(from io.Reader, into []byte) (count int, err error) {
	for count < len(into) && err == nil {
		var read int
		read, err = from.Read(into[count:])
		count += read
	}
	if errors.Is(err, io.EOF) {
		return count, nil
	}
	return count, err
}

// addRange adds up to size bytes, which lie at a place in e, and returns how many there were.
func (p *packer) addRange(e *entry, at, size int64, from io.Reader) (int64, error) {
	if size > maxSmallFile {
		return p.cut(e, at, io.LimitReader(from, size))
	}
	if p.open == nil {
		p.open, p.space = new(chunk), newBuffer()
	}
	count, err := readUpTo(from, p.space[p.filled:p.filled+int(size)])
	if err != nil || count == 0 {
		return 0, err
	}
	e.extents = append(e.extents, extent{at, p.open, p.filled, count})
	p.filled += count
	// Whether a chunk ends after a file depends on that file, so two trees that differ in a few
	// files have most chunks in common.
	ends := int(crc32.ChecksumIEEE([]byte(e.name))%usualShared) < count
	if p.filled >= maxShared || (ends && p.filled >= minShared) {
		err = p.flush()
	}
	return int64(count), err
}

func (p *packer) cut(e *entry, at int64, from io.Reader) (total int64, err error) {
	if p.cutter == nil {
		p.cutter = chunker.New(nil, cutPolynomial)
	}
	p.cutter.ResetWithBoundaries(strictReader{from}, cutPolynomial, minCut, maxChunk)
	p.cutter.SetAverageBits(cutBits)
	for p.upload.ctx.Err() == nil {
		space := newBuffer()
		piece, err := p.cutter.Next(space[:0])
		if err != nil {
			space.free()
			if errors.Is(err, io.EOF) {
				return total, nil
			}
			return 0, err
		}
		x := extent{at: at + total, chunk: new(chunk), size: len(piece.Data)}
		total += int64(x.size)
		if allZero(piece.Data) {
			space.free()
			continue
		}
		if err := p.upload.add(x.chunk, piece.Data, space.free); err != nil {
			return 0, err
		}
		e.extents = append(e.extents, x)
	}
	return 0, p.upload.ctx.Err()
}

// strictReader keeps the chunker from taking a stream that broke off for one that ended.
type strictReader struct{ io.Reader }

var errCutShort = errors.New("the data ends too soon")

func (r strictReader) Read(into []byte) (int, error) {
	count, err := r.Reader.Read(into)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = errCutShort
	}
	return count, err
}

func allZero(data []byte) bool {
	return len(data) == 0 || (data[0] == 0 && bytes.Equal(data[1:], data[:len(data)-1]))
}

// flush ends the shared chunk.
func (p *packer) flush() error {
	if p.filled == 0 {
		return nil
	}
	open, space, filled := p.open, p.space, p.filled
	p.open, p.space, p.filled = nil, nil, 0
	return p.upload.add(open, space[:filled], space.free)
}
