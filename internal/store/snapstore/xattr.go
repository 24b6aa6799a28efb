package snapstore

import (
	"errors"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

const userXattrs = "user."

// marks is the prefix of the attributes that an overlay keeps for itself, or "" in a plain folder.
type marks string

const (
	rootMarks marks = "trusted.overlay."
	userMarks marks = "user.overlay."
	// An overlay stores a file's own attribute that has its prefix with this added.
	markEscape = "overlay."
)

// read fills in e's attributes, and what an overlay notes about a folder.
func (m marks) read(descriptor int, e *entry, scratch []byte) error {
	size, err := unix.Flistxattr(descriptor, scratch[:256])
	if errors.Is(err, unix.ERANGE) {
		size, err = unix.Flistxattr(descriptor, scratch)
	}
	if errors.Is(err, unix.ENOTSUP) || (err == nil && size == 0) {
		return nil
	} else if err != nil {
		return os.NewSyscallError("listxattr", err)
	}
	for name := range strings.SplitSeq(string(scratch[:size-1]), "\x00") {
		shown, mark := m.interpret(name)
		if !strings.HasPrefix(shown, userXattrs) && (!e.isFolder() || (mark != "opaque" && mark != "redirect")) {
			continue
		}
		size, err := unix.Fgetxattr(descriptor, name, scratch)
		if errors.Is(err, errNoXattr) {
			continue
		} else if err != nil {
			return os.NewSyscallError("getxattr", err)
		}
		switch value := string(scratch[:size]); mark {
		case "opaque":
			e.opaque = value == "y"
		case "redirect":
			e.redirect = value
		default:
			e.xattrs = append(e.xattrs, xattr{shown, value})
		}
	}
	slices.SortFunc(e.xattrs, func(a, b xattr) int { return strings.Compare(a.name, b.name) })
	return nil
}

// interpret returns either the name that a sandbox sees, or the kind of the overlay's own mark.
func (m marks) interpret(name string) (shown, mark string) {
	rest, marked := strings.CutPrefix(name, string(m))
	if m == "" || !marked {
		return name, ""
	}
	if own, escaped := strings.CutPrefix(rest, markEscape); escaped {
		return string(m) + own, ""
	}
	return "", rest
}

func (m marks) write(descriptor int, e *entry) error {
	for _, x := range e.xattrs {
		name := x.name
		if rest, marked := strings.CutPrefix(name, string(m)); m != "" && marked {
			name = string(m) + markEscape + rest
		}
		if err := unix.Fsetxattr(descriptor, name, []byte(x.value), 0); err != nil {
			return os.NewSyscallError("setxattr "+name, err)
		}
	}
	if m != "" && e.opaque {
		return os.NewSyscallError("setxattr "+string(m)+"opaque", unix.Fsetxattr(descriptor, string(m)+"opaque", []byte("y"), 0))
	}
	return nil
}
