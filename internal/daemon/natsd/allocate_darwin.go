package natsd

import "os"

func allocate(file *os.File, size int64) error { return writeNoise(file, size) }
