package filesync

import (
	"bufio"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

const bufferSize = 64 << 10

// encoder writes varints and counted bytes. JSON would spoil names that are not UTF-8. Its first
// error comes out of Flush.
type encoder struct{ *bufio.Writer }

func newEncoder(to io.Writer) encoder { return encoder{bufio.NewWriterSize(to, bufferSize)} }

func (e encoder) number(value uint64) {
	_, _ = e.Write(binary.AppendUvarint(e.AvailableBuffer(), value))
}

func (e encoder) flag(value bool) {
	if value {
		e.number(1)
	} else {
		e.number(0)
	}
}

func (e encoder) text(value string) {
	e.number(uint64(len(value)))
	_, _ = e.WriteString(value)
}

func (e encoder) entry(value entry) {
	for _, number := range []uint64{uint64(value.kind), uint64(value.mode), uint64(value.size), value.stamp} {
		e.number(number)
	}
	e.flag(value.fresh)
	e.text(value.content[:min(len(value.content), maxPath)])
}

func (e encoder) listed(value listed) {
	e.text(value.path)
	e.entry(value.entry)
}

func encodeList[T any](e encoder, items []T, encode func(T)) {
	e.number(uint64(len(items)))
	for _, item := range items {
		encode(item)
	}
}

// decoder reads what an encoder, or an impostor, wrote. After its first error it returns zeros.
type decoder struct {
	from *bufio.Reader
	err  error
	// textSize is that of all texts so far, which the caller may keep.
	textSize uint64
}

func newDecoder(from io.Reader) *decoder {
	return &decoder{from: bufio.NewReaderSize(from, bufferSize)}
}

func (d *decoder) fail(err error) {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) upTo(most uint64) uint64 {
	if d.err != nil {
		return 0
	}
	value, err := binary.ReadUvarint(d.from)
	if err == nil && value > most {
		err = fmt.Errorf("malformed data: %d where at most %d belongs", value, most)
	}
	if d.fail(err); err != nil {
		return 0
	}
	return value
}

// end waits for the end of the data, and returns the first error.
func (d *decoder) end() error {
	if d.err == nil {
		if _, err := d.from.ReadByte(); !errors.Is(err, io.EOF) {
			d.fail(cmp.Or(err, errors.New("malformed data: there is more after its end")))
		}
	}
	return d.err
}

func (d *decoder) flag() bool { return d.upTo(1) == 1 }

func (d *decoder) text() string {
	text := make([]byte, d.upTo(maxPath))
	if d.textSize += uint64(len(text)); d.textSize > maxListingSize {
		d.fail(errors.New("the names of the files take too much room; ignore some folders"))
	}
	_, err := io.ReadFull(d.from, text)
	d.fail(err)
	return string(text)
}

func (d *decoder) path() string {
	path := d.text()
	if !isSyncable(path) {
		d.fail(fmt.Errorf("malformed data: the path %.200q may not be synced", path))
	}
	return path
}

func (d *decoder) entry() entry {
	return entry{
		kind: kind(d.upTo(uint64(unreadable))), mode: uint32(d.upTo(0o777)), size: int64(d.upTo(1 << 62)),
		stamp: d.upTo(1<<64 - 1), fresh: d.flag(), content: d.text(),
	}
}

func (d *decoder) listed() listed { return listed{d.path(), d.entry()} }

func decodeList[T any](d *decoder, decode func() T) (items []T) {
	// A base, and a list of changes, can have two items for each path.
	for count := d.upTo(2 * maxEntries); count > 0 && d.err == nil; count-- {
		items = append(items, decode())
	}
	return items
}
