package auditlog

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
)

// The files in an audit service's home that say, from outside the archive, which keys have signed it
// and how far it reaches.
const (
	KeysFile = "audit.keys"
	HeadFile = "audit.head"
)

// ReadKeys reads a file with a public key on each line. One that is missing has none.
func ReadKeys(path string) ([]string, error) {
	content, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	keys := strings.Fields(string(content))
	if bad := slices.IndexFunc(keys, func(key string) bool { return !IsKey(key) }); bad >= 0 {
		return nil, fmt.Errorf("%s: %.80q is not a public key of 64 hex digits", path, keys[bad])
	}
	return keys, nil
}

// Trust adds a key to such a file, and returns all of them.
func Trust(path, key string) ([]string, error) {
	keys, err := ReadKeys(path)
	if err != nil || slices.Contains(keys, key) {
		return keys, err
	}
	keys = append(keys, key)
	return keys, durable.WriteFile(path, []byte(strings.Join(keys, "\n")+"\n"))
}

// ReadHead reads a seal from a file, without checking its signature.
func ReadHead(path string) (head api.Seal, err error) {
	content, err := os.ReadFile(path)
	if err == nil && (json.Unmarshal(content, &head) != nil || head.Segment == 0) {
		return api.Seal{}, fmt.Errorf("%s is not what `godel audit head` prints", path)
	}
	return head, err
}

// WriteHead replaces such a file.
func WriteHead(path string, head api.Seal) error {
	return durable.WriteFile(path, append(encodeSeal(head), '\n'))
}
