package gitcache

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"godel.dev/godel/internal/base/diskspace"
)

// measureUnfinished is what the repository's fetches and checkouts that are under way have written.
func (r *repository) measureUnfinished() (total diskspace.Amount, _ error) {
	entries, err := os.ReadDir(r.cache.temp)
	for _, entry := range entries {
		if !strings.Contains(entry.Name(), "-"+r.id+"-") {
			continue
		}
		// Files come and go meanwhile.
		_ = filepath.Walk(filepath.Join(r.cache.temp, entry.Name()), func(_ string, info fs.FileInfo, _ error) error {
			if info != nil {
				total = total.Plus(diskspace.Amount{Bytes: info.Size(), Inodes: 1})
			}
			return nil
		})
	}
	return total, err
}
