package git

import (
	"compress/zlib"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
)

// NewHash returns the format's hash function.
func (f Format) NewHash() hash.Hash {
	if f == SHA256 {
		return sha256.New()
	}
	return sha1.New()
}

// Sum returns the hash of content, or "" if it cannot be read.
func (f Format) Sum(content io.Reader) string {
	sum := f.NewHash()
	if _, err := io.Copy(sum, content); err != nil {
		return ""
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// IsLooseObject reports whether file has the object with that id.
func IsLooseObject(file io.Reader, id string) bool {
	object, err := zlib.NewReader(file)
	return err == nil && FormatOf(id).Sum(object) == id
}
