package snapstore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
)

// An object is a chunk of files' bytes or a layer's listing. These are their sizes before compression.
const (
	maxChunk   = 1 << 20
	maxListing = 1 << 30
)

// digest is the SHA-256 of an object before compression.
type digest [sha256.Size]byte

func (d digest) String() string { return hex.EncodeToString(d[:]) }

func parseDigest(text string) (d digest, ok bool) {
	if len(text) != hex.EncodedLen(len(d)) {
		return d, false
	}
	_, err := hex.Decode(d[:], []byte(text))
	return d, err == nil
}

// buffer holds any chunk, compressed or not.
type buffer [maxChunk + 4096]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) free() { buffers.Put(b) }

var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		return must(zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(512<<10), zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), 8))))
	})
	chunkDecoder = sync.OnceValue(func() *zstd.Decoder { return must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxChunk))) })
	largeDecoder = sync.OnceValue(func() *zstd.Decoder { return must(zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxListing))) })
)

// must is for constructors that fail only on bad constants.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (s teamStore) objectKey(id digest) string { return s.key(objectsDir, id.String()) }

// readChunk returns bytes that the caller must not change, usually in into.
func (s teamStore) readChunk(ctx context.Context, c chunk, into *buffer) ([]byte, error) {
	data, err := s.readObject(ctx, c.id, chunkDecoder(), into[:0])
	if err == nil && len(data) != c.size {
		return nil, damagedf("chunk %s has %d bytes, not %d", c.id, len(data), c.size)
	}
	return data, err
}

// readObject falls back on fossils. It sees to it that later snapshots do not rely on an object that
// it finds corrupt or missing.
func (s teamStore) readObject(ctx context.Context, id digest, decoder *zstd.Decoder, into []byte) ([]byte, error) {
	if data := s.recent.get(s.team, id); data != nil {
		return data, nil
	}
	stored := newBuffer()
	defer stored.free()
	fault := "missing"
	var data []byte
	// try reports whether the search is over.
	try := func(key string) (bool, error) {
		packed, err := s.backend.get(ctx, key, stored[:0])
		if err != nil {
			return !errors.Is(err, fs.ErrNotExist), storeFault(err)
		}
		if good, ok := unpack(id, packed, decoder, into); ok {
			data = good
			return true, nil
		}
		fault = "corrupt"
		if key == s.objectKey(id) {
			// The caller's giving up must not leave the object gone and the epoch unchanged.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			// Not deleted, because an upload may just have replaced it with a good copy.
			_, _ = s.fossilize(ctx, id)
			_, _ = s.newEpoch(ctx)
		}
		return false, nil
	}
	// A collector can move the object either way between two looks.
	for range 3 {
		if over, err := try(s.objectKey(id)); over {
			return data, err
		}
		fossils, err := s.backend.list(ctx, s.key(fossilsDir), id.String())
		if err != nil {
			return nil, storeFault(err)
		}
		for _, fossil := range fossils {
			if over, err := try(s.key(fossilsDir, fossil.name)); over {
				return data, err
			}
		}
	}
	_, _ = s.newEpoch(ctx)
	return nil, damagedf("object %s is %s in the store", id, fault)
}

func unpack(id digest, packed []byte, decoder *zstd.Decoder, into []byte) ([]byte, bool) {
	data, err := decoder.DecodeAll(packed, into)
	return data, err == nil && sha256.Sum256(data) == id
}

// fossil is an object that uploads no longer see, though readers do. No name is used twice, so
// deleting one never takes away a copy that was set aside later.
type fossil struct {
	name string
	id   digest
	made time.Time
}

func (s teamStore) fossilize(ctx context.Context, id digest) (fossil, error) {
	now := time.Now()
	f := fossil{fmt.Sprintf("%s.%d.%s", id, now.Unix(), rand.Text()[:12]), id, now}
	return f, s.backend.move(ctx, s.objectKey(id), s.key(fossilsDir, f.name))
}

func parseFossil(name string) (fossil, bool) {
	parts := strings.Split(name, ".")
	if len(parts) != 3 {
		return fossil{}, false
	}
	id, ok := parseDigest(parts[0])
	seconds, err := strconv.ParseInt(parts[1], 10, 64)
	return fossil{name, id, time.Unix(seconds, 0)}, ok && err == nil
}
