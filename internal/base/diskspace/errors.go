package diskspace

import (
	"strings"
	"syscall"
)

// IsFull reports whether err says that a disk or a quota on it is full.
func IsFull(err error) bool {
	// The last is git's wording.
	return err != nil && (says(err, syscall.ENOSPC) || IsOverQuota(err) || strings.Contains(err.Error(), "Out of diskspace"))
}

// IsOverQuota is IsFull for a quota alone, which the disk's own account does not show.
func IsOverQuota(err error) bool {
	// The second is musl's wording.
	return says(err, syscall.EDQUOT) || strings.Contains(err.Error(), "Quota exceeded")
}

// says looks at the text, since the errors of other programs arrive as that.
func says(err error, errno syscall.Errno) bool {
	return strings.Contains(strings.ToLower(err.Error()), errno.Error())
}
