package gitcache

import (
	"encoding/hex"
	"io"
	"os"
	"path"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// verifier reports whether a file's content agrees with the hash in its name or at its end.
type verifier func(file *os.File, size int64) bool

// verifierOf returns nil unless name, a path in a store, is that of an object or a pack's file.
func verifierOf(name string) verifier {
	dir, base := path.Split(name)
	if strings.HasPrefix(dir, "lfs/objects/") && git.ValidLFSID(base) {
		return func(file *os.File, _ int64) bool { return git.SHA256.Sum(file) == base }
	}
	if id := path.Base(dir) + base; strings.HasPrefix(dir, "objects/") && git.IsID(id) {
		return func(file *os.File, _ int64) bool { return git.IsLooseObject(file, id) }
	}
	id, kind, _ := strings.Cut(strings.TrimPrefix(name, "objects/pack/pack-"), ".")
	if git.IsID(id) && kind == "promisor" {
		// Only its name counts.
		return func(*os.File, int64) bool { return true }
	}
	if !git.IsID(id) || (kind != "pack" && kind != "idx" && kind != "rev") {
		return nil
	}
	return func(file *os.File, size int64) bool {
		sum := git.FormatOf(id).Sum(io.LimitReader(file, size-int64(len(id)/2)))
		trailer := make([]byte, len(id)/2)
		_, err := io.ReadFull(file, trailer)
		return err == nil && hex.EncodeToString(trailer) == sum
	}
}

func (v verifier) accepts(path string, size int64) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	return v(file, size), nil
}
