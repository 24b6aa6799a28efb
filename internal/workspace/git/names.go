package git

import (
	"os"
	"path/filepath"
	"strings"
)

// Format is a repository's hash function.
type Format string

// The formats, as git spells them.
const (
	SHA1   Format = "sha1"
	SHA256 Format = "sha256"
)

// FormatOf returns the format that an object id belongs to, and SHA1 for "".
func FormatOf(id string) Format {
	if len(id) == 64 {
		return SHA256
	}
	return SHA1
}

// EmptyTree returns the id of the tree with no entries, which every repository has.
func (f Format) EmptyTree() string {
	if f == SHA256 {
		return "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321"
	}
	return "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
}

// IsID reports whether text is a whole object id.
func IsID(text string) bool { return (len(text) == 40 || len(text) == 64) && IsHex(text) }

// IsHex reports whether text is made of lower-case hexadecimal digits.
func IsHex(text string) bool { return text != "" && strings.Trim(text, "0123456789abcdef") == "" }

// ValidRef applies the rules of `git check-ref-format --allow-onelevel`.
func ValidRef(name string) bool {
	forbidden := func(r rune) bool { return r <= ' ' || r == 0x7f || strings.ContainsRune(`~^:?*[\`, r) }
	if name == "@" || strings.HasSuffix(name, ".") || strings.Contains(name, "..") ||
		strings.Contains(name, "@{") || strings.ContainsFunc(name, forbidden) {
		return false
	}
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return true
}

// ValidBranch reports whether `git branch` would accept name.
func ValidBranch(name string) bool { return ValidRef(name) && name != "HEAD" && name[0] != '-' }

// Nested reports whether one name is a folder of the other. Two such refs cannot both exist.
func Nested(a, b string) bool { return strings.HasPrefix(a, b+"/") || strings.HasPrefix(b, a+"/") }

// ValidPath reports whether path stays inside a work tree and outside any .git.
func ValidPath(path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		if part == "" || part == "." || part == ".." || strings.EqualFold(part, ".git") {
			return false
		}
	}
	return !strings.Contains(path, "\x00")
}

// IsRealDir reports whether path leads from root to a directory without a symbolic link.
func IsRealDir(root, path string) bool {
	for part := range strings.SplitSeq(path, "/") {
		root = filepath.Join(root, part)
		if info, err := os.Lstat(root); err != nil || !info.IsDir() {
			return false
		}
	}
	return true
}
