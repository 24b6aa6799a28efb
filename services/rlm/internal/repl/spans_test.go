package repl

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStretchesHoldEveryLiteralWithItsMargins(t *testing.T) {
	draw := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		text, literal, margin := bytes.Repeat([]byte("."), draw.IntN(3000)), []byte("aab")[draw.IntN(3):], 1+draw.IntN(100)
		for range min(len(text), draw.IntN(40)) {
			copy(text[draw.IntN(len(text)):], literal)
		}
		stretches := around(text, literal, margin)
		for at := range text {
			if bytes.HasPrefix(text[at:], literal) {
				holds := func(s span) bool {
					return s.start <= max(at-margin, 0) && s.stop >= min(at+len(literal)+margin, len(text))
				}
				require.True(t, slices.ContainsFunc(stretches, holds), "%q at %d with %d in %v", literal, at, margin, stretches)
			}
		}
		for index, s := range stretches {
			assert.Contains(t, string(text[s.start:s.stop]), string(literal))
			assert.True(t, index == 0 || stretches[index-1].stop < s.start, "%v", stretches)
		}
	}
	assert.Equal(t, []span{{0, 3}}, around([]byte("all"), nil, minMargin))
}
