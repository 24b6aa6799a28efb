package source

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"godel.dev/godel/internal/base/durable"
)

// A source is indexed in segments, each when it is first needed. A segment's file has, for each of its
// blocks, the number of newlines and a Bloom filter of the words that begin there. The filters are
// stored across: a row has one bit of each block's, so a word costs four short reads.
const (
	segmentMagic  = "GODELIX1"
	blockSize     = 64 << 10
	segmentBlocks = 512
	segmentSize   = blockSize * segmentBlocks
	filterBits    = 1 << 16
	filterHashes  = 4
	rowsOffset    = len(segmentMagic) + 4*segmentBlocks
)

type segment struct {
	file *os.File
	// rowSize is in bytes.
	rowSize int
}

func rowOf(hash uint64, which int) int { return int(hash >> (16 * which) % filterBits) }

// segment opens the index of the segment with that number, and builds it if nobody has.
func (s *Source) segment(ctx context.Context, number int64) (*segment, error) {
	content := Range{s, number * segmentSize, min((number+1)*segmentSize, s.Whole().Stop)}
	path := filepath.Join(s.library.indexDir, fmt.Sprint(s.identity, ".", number))
	rowSize := int((content.Size()-1)/blockSize/8 + 1)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		select {
		case s.library.builders <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		_, err = shared(ctx, &s.library.building, path, func(ctx context.Context) (bool, error) { return true, buildSegment(ctx, content, rowSize, path) })
		if <-s.library.builders; err == nil {
			file, err = os.Open(path)
		}
	}
	if err != nil {
		return nil, err
	}
	// What is in use is not pruned.
	_ = os.Chtimes(path, time.Time{}, time.Now())
	return &segment{file, rowSize}, nil
}

func buildSegment(ctx context.Context, content Range, rowSize int, path string) (err error) {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	index := make([]byte, rowsOffset+filterBits*rowSize)
	counts, rows := index[copy(index, segmentMagic):], index[rowsOffset:]
	var text []byte
	for start := content.Start; start < content.Stop; start += cacheBlock {
		stop := min(start+cacheBlock, content.Stop)
		padded := content.Source.Whole().around(start, stop, wordMargin)
		if text, err = padded.Read(ctx, text); err != nil {
			return err
		}
		for block := start; block < stop; block += blockSize {
			newlines := bytes.Count(text[block-padded.Start:min(block+blockSize, stop)-padded.Start], []byte{'\n'})
			binary.LittleEndian.PutUint32(counts[4*((block-content.Start)/blockSize):], uint32(newlines))
		}
		eachWord(text, func(at, _ int, hash uint64) {
			if offset := padded.Start + int64(at); offset >= start && offset < stop {
				block := int((offset - content.Start) / blockSize)
				for which := range filterHashes {
					rows[rowOf(hash, which)*rowSize+block/8] |= 1 << (block % 8)
				}
			}
		})
	}
	if err := durable.WriteNew(path, index); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// around is the bytes from start to stop with as much of a margin as r has.
func (r Range) around(start, stop, margin int64) Range {
	return Range{r.Source, max(r.Start, start-margin), min(r.Stop, stop+margin)}
}

func (s *segment) newlines() (counts [segmentBlocks]uint32, err error) {
	header := make([]byte, rowsOffset)
	if _, err := s.file.ReadAt(header, 0); err != nil || !bytes.HasPrefix(header, []byte(segmentMagic)) {
		return counts, s.damaged()
	}
	_, err = binary.Decode(header[len(segmentMagic):], binary.LittleEndian, &counts)
	return counts, err
}

// candidates has a bit for each block in which the word may begin.
func (s *segment) candidates(hash uint64) ([]byte, error) {
	blocks, row := bytes.Repeat([]byte{0xff}, s.rowSize), make([]byte, s.rowSize)
	for which := range filterHashes {
		if _, err := s.file.ReadAt(row, int64(rowsOffset+rowOf(hash, which)*s.rowSize)); err != nil {
			return nil, s.damaged()
		}
		for index := range blocks {
			blocks[index] &= row[index]
		}
	}
	return blocks, nil
}

func (s *segment) damaged() error {
	return errors.Join(errors.New("a part of the index was damaged; ask again, and it is built anew"), os.Remove(s.file.Name()))
}
