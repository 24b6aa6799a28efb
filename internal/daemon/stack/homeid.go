package stack

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"godel.dev/godel/internal/base/durable"
)

// homeID tells this home from every other, and from a copy of itself: a copy's file has another inode.
func (c *Config) homeID() (string, error) {
	path := c.Home.Path("id")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := durable.WriteNew(path, []byte("godel-home-v1-"+rand.Text()+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	info, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(content, statOf(info).Ino))
	return hex.EncodeToString(sum[:16]), nil
}

func statOf(info fs.FileInfo) *syscall.Stat_t { return info.Sys().(*syscall.Stat_t) }

// place says for people where this process is.
func (c *Config) place() string {
	host, _ := os.Hostname()
	return host + ":" + string(c.Home)
}
