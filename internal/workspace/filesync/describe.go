package filesync

import "bytes"

// OpeningSize is as much of a request as Describe needs.
const OpeningSize = maxPath + 32

// Describe says from a request's opening which folder it is about, and whether it takes contents out of
// the sandbox or changes something there. A request that only compares does neither.
func Describe(opening []byte) (path string, reads, writes bool) {
	from := newDecoder(bytes.NewReader(opening))
	from.upTo(1 << 32)
	wanted, path := operation(from.upTo(uint64(opCreate))), from.text()
	if from.err != nil {
		// The sandbox may read more into it, so it must not pass for harmless.
		return "", false, len(opening) > 0
	}
	return path, wanted == opRead, wanted == opApply || wanted == opCreate
}
