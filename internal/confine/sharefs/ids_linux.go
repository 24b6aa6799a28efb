package sharefs

import "golang.org/x/sys/unix"

// On the wire and on disk, ids are relative to the sandbox's own user and group, so that a volume
// belongs to each sandbox that mounts it: 0 is the sandbox's own id, and any other id n is n+1.
const (
	maxRelativeID  = 65535 + 1
	relativeNobody = 65534 + 1
)

func relativeID(id uint32, own int) (uint32, error) {
	switch {
	case id == uint32(own):
		return 0, nil
	case id >= maxRelativeID:
		return 0, unix.EINVAL
	default:
		return id + 1, nil
	}
}

func absoluteID(relative uint32, own int) uint32 {
	if relative == 0 {
		return uint32(own)
	}
	return relative - 1
}
