package nssdb

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// This is as much of https://sqlite.org/fileformat2.html as one table with no index needs. SQLite itself
// would take cgo, or a translation to Go that is far too large for so little.

const (
	pageSize = 32 << 10
	// maxRecord is the most that fits in a cell without overflow pages.
	maxRecord      = pageSize - 35
	fileHeaderSize = 100

	interiorPage, leafPage = 5, 13
	leafHeaderSize         = 8
)

// encodeTable returns a database with one table of blobs, whose rows are numbered from 1 in the column id.
// It leaves out a row that is larger than a page.
func encodeTable(name string, columns []string, rows []map[string]string) []byte {
	// Page 1 is the schema's. The leaves follow it, and then their parent if there are several.
	var pages, cells, children [][]byte
	free := pageSize - leafHeaderSize
	for index, row := range rows {
		// The record has NULL for id, which is the cell's key.
		fields := []any{nil}
		for _, column := range columns {
			if blob, has := row[column]; has {
				fields = append(fields, []byte(blob))
			} else {
				fields = append(fields, nil)
			}
		}
		content := record(fields...)
		if len(content) > maxRecord {
			continue
		}
		cell := leafCell(index+1, content)
		if len(cell)+2 > free {
			pages = append(pages, page(0, leafPage, cells, nil))
			children = append(children, appendVarint(pageNumber(len(pages)+1), index))
			cells, free = nil, pageSize-leafHeaderSize
		}
		cells, free = append(cells, cell), free-len(cell)-2
	}
	if pages = append(pages, page(0, leafPage, cells, nil)); len(children) > 0 {
		pages = append(pages, page(0, interiorPage, children, pageNumber(len(pages)+1)))
	}
	last := len(pages) + 1
	schema := record("table", name, name, last, fmt.Sprintf("CREATE TABLE %s (id INTEGER PRIMARY KEY, %s)", name, strings.Join(columns, ", ")))
	first := page(fileHeaderSize, leafPage, [][]byte{leafCell(1, schema)}, nil)
	// The page size, the versions of the format, no reserved bytes, and three fixed fractions.
	copy(first, append(binary.BigEndian.AppendUint16([]byte("SQLite format 3\x00"), pageSize), 1, 1, 0, 64, 32, 32))
	const pageCountAt, schemaFormatAt, encodingAt, utf8 = 28, 44, 56, 1
	for offset, number := range map[int]int{pageCountAt: last, schemaFormatAt: 4, encodingAt: utf8} {
		binary.BigEndian.PutUint32(first[offset:], uint32(number))
	}
	return append(first, slices.Concat(pages...)...)
}

func pageNumber(number int) []byte { return binary.BigEndian.AppendUint32(nil, uint32(number)) }

// page has its header at start, then the cells' offsets, and the cells at its end. Only an interior one has a lastChild.
func page(start int, kind byte, cells [][]byte, lastChild []byte) []byte {
	content, end := make([]byte, pageSize), pageSize
	var offsets []byte
	for _, cell := range cells {
		end -= copy(content[end-len(cell):], cell)
		offsets = binary.BigEndian.AppendUint16(offsets, uint16(end))
	}
	header := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16([]byte{kind, 0, 0}, uint16(len(cells))), uint16(end))
	copy(content[start:], slices.Concat(header, []byte{0}, lastChild, offsets))
	return content
}

func leafCell(key int, content []byte) []byte {
	return append(appendVarint(appendVarint(nil, len(content)), key), content...)
}

// record takes so few fields that the size of its header fits one byte.
func record(fields ...any) []byte {
	var types, values []byte
	for _, field := range fields {
		switch field := field.(type) {
		case nil:
			types = append(types, 0)
		case int:
			types, values = append(types, 4), binary.BigEndian.AppendUint32(values, uint32(field))
		case []byte:
			types, values = appendVarint(types, 2*len(field)+12), append(values, field...)
		case string:
			types, values = appendVarint(types, 2*len(field)+13), append(values, field...)
		}
	}
	return slices.Concat([]byte{byte(len(types) + 1)}, types, values)
}

// appendVarint puts the highest seven bits first, unlike that of encoding/binary.
func appendVarint(to []byte, number int) []byte {
	groups := []byte{byte(number & 0x7f)}
	for number >>= 7; number > 0; number >>= 7 {
		groups = append(groups, byte(number)|0x80)
	}
	slices.Reverse(groups)
	return append(to, groups...)
}
