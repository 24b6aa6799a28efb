package diskspace

import (
	"io"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTheFloorFollowsTheDisksSize(t *testing.T) {
	for total, floor := range map[Amount]Amount{
		{300 * mib, 3000}:          {100 * mib, 1000},
		{2048 * mib, 1 << 17}:      {384 * mib, 1 << 14},
		{10_000 * mib, 640_000}:    {1000 * mib, 64_000},
		{1_000_000 * mib, 1 << 26}: {2048 * mib, 1 << 17},
	} {
		assert.Equal(t, floor, Space{Total: total}.Floor())
	}
}

func TestTheScarcerKindSetsTheLevel(t *testing.T) {
	total, written := Amount{300 * mib, 3000}, Amount{10 * mib, 500}
	shortOfBytes, shortOfInodes := Space{Amount{50 * mib, 2000}, total}, Space{Amount{200 * mib, 250}, total}
	assert.Equal(t, []float64{0.5, 0.1}, []float64{shortOfBytes.Level(), shortOfBytes.Floors(written)})
	assert.Equal(t, []float64{0.25, 0.5}, []float64{shortOfInodes.Level(), shortOfInodes.Floors(written)})
	assert.Equal(t, 2.0, Space{Amount{Bytes: 200 * mib}, Amount{Bytes: 300 * mib}}.Level(), "some file systems count no inodes")
	assert.True(t, math.IsInf(Space{}.Level(), 1), "and some count nothing")
}

func TestALargerWriteMustLeaveMoreRoom(t *testing.T) {
	fits := func(free, write Amount) bool {
		return Space{free, Amount{480 * mib, 48_000}}.check(write, write) == nil
	}
	atFloor := Amount{160 * mib, 16_000}
	assert.True(t, fits(atFloor, Amount{40 * mib, 4000}))
	assert.False(t, fits(atFloor, Amount{Bytes: 41 * mib}))
	assert.False(t, fits(atFloor, Amount{Inodes: 4001}))
	assert.True(t, fits(Amount{30 * mib, 3000}, Amount{10 * mib, 1000}))
	assert.False(t, fits(Amount{29 * mib, 3000}, Amount{Bytes: 10 * mib}))
}

func TestAClaimIsRefusedAsAFullDiskIs(t *testing.T) {
	claim := Claim{Dir: t.TempDir()}
	space, err := Of(claim.Dir)
	require.NoError(t, err)
	_, err = claim.Writer(io.Discard).Write([]byte("small"))
	require.NoError(t, err)
	assert.ErrorIs(t, claim.Take(space.Total.Bytes), unix.ENOSPC)
	assert.NoError(t, new(Claim).Take(space.Total.Bytes))
}
