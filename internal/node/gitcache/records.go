package gitcache

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"strings"
)

// The names of the records in state/ begin with these.
const (
	viewPrefix    = "view-"
	fetchedPrefix = "fetched-"
	contentPrefix = "content-"
)

// encodeRecord returns a gob, because git's names need not be UTF-8, and then its checksum.
func encodeRecord(record any) ([]byte, error) {
	var data bytes.Buffer
	err := gob.NewEncoder(&data).Encode(record)
	return append(data.Bytes(), checksum(data.Bytes())...), err
}

func checksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data))
}

// loadRecord returns nil for a record that is missing or damaged: each can be made again. The
// checksum is optional.
func loadRecord[T any](path string) *T {
	data, err := os.ReadFile(path)
	rest := bytes.NewBuffer(data)
	var record T
	if err != nil || gob.NewDecoder(rest).Decode(&record) != nil {
		return nil
	}
	if rest.Len() > 0 && !bytes.Equal(rest.Bytes(), checksum(data[:len(data)-rest.Len()])) {
		return nil
	}
	return &record
}

// loadRecords returns the sound records of one kind, by path.
func loadRecords[T any](r *repository, prefix string) map[string]*T {
	records := map[string]*T{}
	for name := range modTimes(r.path("state")) {
		if !strings.HasPrefix(name, prefix) {
			continue
		}
		if record := loadRecord[T](r.path("state", name)); record != nil {
			records[r.path("state", name)] = record
		}
	}
	return records
}

// saveRecord replaces a record atomically and durably.
func (c *Cache) saveRecord(path string, record any) error {
	data, err := encodeRecord(record)
	if err != nil {
		return err
	}
	file, err := os.CreateTemp(c.temp, "record-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	return syncPaths(filepath.Dir(path))
}
