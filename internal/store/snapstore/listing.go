package snapstore

import (
	"encoding/binary"
	"math"
	"strings"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

const (
	listingMagic = "GDL"
	// A listing in which all belongs to the sandbox's own user leaves out the owners.
	plainListing, ownedListing byte = 1, 2
)

type listingEncoder struct {
	out     []byte
	chunks  map[digest]int
	links   map[*linkGroup]int
	entries int
	tooDeep bool
	version byte
}

// encodeListing gives equal trees equal bytes.
func encodeListing(root *entry) ([]byte, error) {
	c := listingEncoder{chunks: map[digest]int{}, links: map[*linkGroup]int{}, version: plainListing}
	root.walk(func(e *entry) {
		if e.owner != (driver.Owner{}) {
			c.version = ownedListing
		}
	})
	c.out = append([]byte(listingMagic), c.version)
	c.entry(root, 0)
	switch {
	case c.tooDeep:
		return nil, errTooDeep
	case c.entries > maxEntries:
		return nil, errTooMany
	case len(c.out) > maxListing:
		return nil, api.Errorf(api.CodeTooLarge, "the names and attributes of one tree take more than %s", api.Size(maxListing))
	}
	return c.out, nil
}

func (c *listingEncoder) number(value int64) { c.out = binary.AppendVarint(c.out, value) }

func (c *listingEncoder) count(value int) { c.number(int64(value)) }

func (c *listingEncoder) text(value string) {
	c.count(len(value))
	c.out = append(c.out, value...)
}

func (c *listingEncoder) entry(e *entry, depth int) {
	c.entries++
	c.tooDeep = c.tooDeep || depth > maxDepth
	c.text(e.name)
	c.out = append(c.out, byte(e.kind))
	if e.kind == kindWhiteout {
		return
	}
	c.number(int64(e.mode))
	if c.version == ownedListing {
		c.number(int64(e.owner.User))
		c.number(int64(e.owner.Group))
	}
	c.number(e.modified.seconds)
	c.number(e.modified.nanoseconds)
	c.count(len(e.xattrs))
	for _, x := range e.xattrs {
		c.text(x.name)
		c.text(x.value)
	}
	if e.kind == kindFolder {
		opaque := 0
		if e.opaque {
			opaque = 1
		}
		c.count(opaque)
		c.count(len(e.children))
		for _, child := range e.children {
			c.entry(child, depth+1)
		}
		return
	}
	if e.link != nil && c.links[e.link] == 0 {
		c.links[e.link] = len(c.links) + 1
	}
	c.count(c.links[e.link])
	c.text(e.data)
	if e.kind == kindFile {
		c.content(e)
	}
}

func (c *listingEncoder) content(e *entry) {
	c.number(e.size)
	c.count(len(e.extents))
	end := int64(0)
	for _, x := range e.extents {
		c.number(x.at - end)
		if index, seen := c.chunks[x.chunk.id]; seen {
			c.count(index)
		} else {
			c.count(len(c.chunks))
			c.chunks[x.chunk.id] = len(c.chunks)
			c.out = append(c.out, x.chunk.id[:]...)
			c.count(x.chunk.size)
		}
		c.count(x.offset)
		c.count(x.size)
		end = x.at + int64(x.size)
	}
}

// listingDecoder trusts nothing. After its first failure it reads zeros.
type listingDecoder struct {
	in      []byte
	failed  bool
	chunks  []*chunk
	links   []*linkGroup
	entries int
	version byte
}

func decodeListing(listing []byte) (*entry, error) {
	d := listingDecoder{in: listing}
	d.check(string(d.take(len(listingMagic))) == listingMagic)
	if version := d.take(1); !d.failed {
		if d.version = version[0]; d.version != plainListing && d.version != ownedListing {
			return nil, api.Errorf(api.CodeUnsupported, "a layer has format version %d, and this Godel reads only up to version %d", d.version, ownedListing)
		}
	}
	root := d.entry(0)
	if d.failed || len(d.in) > 0 || root.name != "" || !root.isFolder() || root.opaque {
		return nil, damagedf("a layer's listing is malformed")
	}
	return root, nil
}

func (d *listingDecoder) check(ok bool) {
	if !ok {
		d.failed, d.in = true, nil
	}
}

func (d *listingDecoder) take(count int) []byte {
	if d.check(count <= len(d.in)); d.failed {
		return nil
	}
	taken := d.in[:count]
	d.in = d.in[count:]
	return taken
}

func (d *listingDecoder) number(least, most int64) int64 {
	value, length := binary.Varint(d.in)
	if d.check(length > 0 && least <= value && value <= most); d.failed {
		return 0
	}
	d.in = d.in[length:]
	return value
}

func (d *listingDecoder) count(most int) int { return int(d.number(0, int64(most))) }

func (d *listingDecoder) text() string { return string(d.take(d.count(len(d.in)))) }

func validEntryName(name string) bool {
	return name != "" && name != "." && name != ".." && !strings.ContainsAny(name, "/\x00")
}

func (d *listingDecoder) entry(depth int) *entry {
	d.entries++
	d.check(depth <= maxDepth && d.entries <= maxEntries)
	e := &entry{name: d.text()}
	if taken := d.take(1); taken != nil {
		e.kind = kind(taken[0])
	}
	if e.kind == kindWhiteout {
		return e
	}
	e.mode = uint32(d.count(0o7777))
	if d.version == ownedListing {
		e.owner = driver.Owner{User: driver.ID(d.count(driver.OtherIDs)), Group: driver.ID(d.count(driver.OtherIDs))}
	}
	e.modified = timestamp{d.number(math.MinInt64, math.MaxInt64), d.number(0, 999_999_999)}
	for left := d.count(len(d.in)); left > 0 && !d.failed; left-- {
		x := xattr{d.text(), d.text()}
		d.check(strings.HasPrefix(x.name, userXattrs))
		e.xattrs = append(e.xattrs, x)
	}
	if e.kind == kindFolder {
		e.opaque = d.count(1) == 1
		previous := ""
		for left := d.count(len(d.in)); left > 0 && !d.failed; left-- {
			child := d.entry(depth + 1)
			d.check(validEntryName(child.name) && child.name > previous)
			e.children, previous = append(e.children, child), child.name
		}
		return e
	}
	if group := d.count(len(d.links) + 1); group > 0 {
		if group > len(d.links) {
			d.links = append(d.links, new(linkGroup))
		}
		e.link = d.links[group-1]
	}
	e.data = d.text()
	if e.kind == kindFile {
		d.content(e)
	} else {
		d.check(e.kind == kindSymlink || e.kind == kindFIFO)
	}
	return e
}

func (d *listingDecoder) content(e *entry) {
	e.size = d.number(0, math.MaxInt64)
	end := int64(0)
	for left := d.count(len(d.in)); left > 0 && !d.failed; left-- {
		x := extent{at: end + d.number(0, e.size-end)}
		index := d.count(len(d.chunks))
		if index == len(d.chunks) {
			first := new(chunk)
			copy(first.id[:], d.take(len(first.id)))
			first.size = d.count(maxChunk)
			d.chunks = append(d.chunks, first)
		}
		x.chunk = d.chunks[index]
		x.offset = d.count(x.chunk.size)
		x.size = int(d.number(1, min(int64(x.chunk.size-x.offset), e.size-x.at)))
		e.extents, end = append(e.extents, x), x.at+int64(x.size)
	}
	d.check(e.data == "" || (int64(len(e.data)) == e.size && e.extents == nil))
}
