package gitcache

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// copyFew fetches a few new objects from a local source with two processes, where `git fetch` takes
// six and walks the whole tree twice. It reports false if the job is one for `git fetch`.
func (s scratch) copyFew(ctx context.Context, source *git.Layout, ids []string, known *fetched) bool {
	// Git keeps a pack for more objects than this.
	const unpackLimit = 100
	const countOffset, headerSize = 8, 12
	if source == nil || len(known.Tips) == 0 || git.Exists(source.CommonDir, "shallow") {
		return false
	}
	revisions := lines(ids) + "--not\n" + lines(known.Tips)
	runner := source.Runner().Offline().WithEnv("GIT_GRAFT_FILE=" + os.DevNull)
	var pack smallPack
	err := runner.Pipe(ctx, strings.NewReader(revisions), &pack, "pack-objects", "--revs", "--stdout", "--quiet", "--window=0", "--compression=0")
	if err != nil || len(pack) < headerSize || binary.BigEndian.Uint32(pack[countOffset:]) >= unpackLimit {
		return false
	}
	_, err = s.isolated().WithConfig(storeSettings...).Feed(ctx, string(pack), "unpack-objects", "-q")
	return err == nil
}

// smallPack ends the process that writes too much to it.
type smallPack []byte

func (p *smallPack) Write(data []byte) (int, error) {
	const limit = 4 << 20
	if len(*p)+len(data) > limit {
		return 0, errors.New("the pack is not small")
	}
	*p = append(*p, data...)
	return len(data), nil
}
