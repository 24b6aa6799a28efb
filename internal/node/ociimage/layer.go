package ociimage

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

type layer struct {
	blob *io.SectionReader
	// diffID is the digest of the uncompressed archive.
	diffID v1.Hash
}

func (l layer) open() (io.ReadCloser, error) {
	stream, err := decompress(l.blob)
	if err != nil {
		return nil, fmt.Errorf("the layer %s is damaged: %w", l.diffID, err)
	}
	return verify(stream, l.diffID)
}

func fromStart(blob *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(blob, 0, blob.Size())
}

var gzipMagic, zstdMagic = []byte{0x1f, 0x8b}, []byte{0x28, 0xb5, 0x2f, 0xfd}

func startsWith(blob *io.SectionReader, magic []byte) bool {
	head := make([]byte, len(magic))
	length, _ := blob.ReadAt(head, 0)
	return bytes.Equal(head[:length], magic)
}

func isCompressed(blob *io.SectionReader) bool {
	return startsWith(blob, gzipMagic) || startsWith(blob, zstdMagic)
}

// decompress goes by the content, since a `docker save` file has no media types.
func decompress(blob *io.SectionReader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(fromStart(blob), 64<<10)
	switch {
	case startsWith(blob, gzipMagic):
		return gzip.NewReader(buffered)
	case startsWith(blob, zstdMagic):
		const maxWindow = 128 << 20
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// verify makes a stream end in an error unless it has the digest.
func verify(stream io.ReadCloser, digest v1.Hash) (io.ReadCloser, error) {
	hasher, err := v1.Hasher(digest.Algorithm)
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &verifier{stream, hasher, digest}, nil
}

type verifier struct {
	io.ReadCloser
	hasher hash.Hash
	want   v1.Hash
}

func (v *verifier) Read(buffer []byte) (int, error) {
	length, err := v.ReadCloser.Read(buffer)
	v.hasher.Write(buffer[:length])
	if errors.Is(err, io.EOF) && hex.EncodeToString(v.hasher.Sum(nil)) != v.want.Hex {
		err = fmt.Errorf("%s is damaged: its content has another digest", v.want)
	}
	return length, err
}

func readDocument(stream io.Reader, name string) ([]byte, error) {
	content, err := io.ReadAll(io.LimitReader(stream, maxDocumentSize+1))
	if len(content) > maxDocumentSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxDocumentSize>>20)
	}
	return content, err
}

func readVerified(stream io.ReadCloser, digest v1.Hash) ([]byte, error) {
	stream, err := verify(stream, digest)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return readDocument(stream, digest.String())
}
