package mask

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/base/frame"
)

const password = "correct-horse"

var passwords = New(Secret{Value: []byte(password)})

// seen is output in its order, with stderr's bytes marked by their top bit.
type seen []byte

func (s *seen) add(kind frame.Kind, data []byte) error {
	for _, letter := range data {
		*s = append(*s, letter|byte(kind-frame.Stdout)<<7)
	}
	return nil
}

func TestOutputKeepsOrderAndLengthFromEveryOffset(t *testing.T) {
	plain := map[frame.Kind]string{frame.Stdout: "a " + password + " correct " + password + password + " corr", frame.Stderr: "c" + password + "\ncorrect-hors"}
	for seed := range uint64(50) {
		var pieces []piece
		var wanted seen
		random, at := rand.New(rand.NewPCG(seed, 0)), map[frame.Kind]int{}
		for len(wanted) < len(plain[frame.Stdout])+len(plain[frame.Stderr]) {
			kind := frame.Stdout + frame.Kind(random.IntN(2))
			size := min(1+random.IntN(6), len(plain[kind])-at[kind])
			masked := strings.ReplaceAll(plain[kind], password, strings.Repeat("*", len(password)))
			require.NoError(t, wanted.add(kind, []byte(masked[at[kind]:][:size])))
			pieces, at[kind] = append(pieces, piece{kind, size}), at[kind]+size
		}
		for offset := range wanted {
			var got seen
			output := passwords.Output(OutputOptions{Offset: int64(offset)}, got.add)
			clear(at)
			for _, next := range pieces {
				require.NoError(t, output.Write(next.kind, []byte(plain[next.kind][at[next.kind]:][:next.size])))
				at[next.kind] += next.size
			}
			require.NoError(t, output.Close(true))
			require.Equal(t, wanted[offset:], got)
		}
	}
}

func TestOutputThatBeginsInsideAValue(t *testing.T) {
	for cut := 1; cut <= len(password)-MinLength; cut++ {
		var got seen
		output := passwords.Output(OutputOptions{From: 100, Offset: 100}, got.add)
		for _, letter := range []byte(password[cut:] + " horse") {
			require.NoError(t, output.Write(frame.Stdout, []byte{letter}))
		}
		require.NoError(t, output.Close(true))
		assert.Equal(t, strings.Repeat("*", len(password)-cut)+" horse", string(got))
	}
}

func TestATailDoesNotWaitForEver(t *testing.T) {
	for strict, wanted := range map[bool][]string{false: {"co", "rrect", "******", "!"}, true: {"co", "*****", "******", "!"}} {
		sent := make(chan string, 8)
		output := passwords.Output(OutputOptions{Patience: time.Millisecond, Strict: strict}, func(_ frame.Kind, data []byte) error {
			sent <- string(data)
			return nil
		})
		for index, typed := range []string{"co", "rrect", "-horse", "!"} {
			require.NoError(t, output.Write(frame.Stdout, []byte(typed)))
			assert.Equal(t, wanted[index], <-sent)
		}
		require.NoError(t, output.Close(true))
		assert.Empty(t, sent)
	}
}

func TestATailHoldsUpOnlySoMuchOfTheOtherStream(t *testing.T) {
	var got seen
	output := passwords.Output(OutputOptions{}, got.add)
	require.NoError(t, output.Write(frame.Stdout, []byte("co")))
	require.NoError(t, output.Write(frame.Stderr, make([]byte, maxQueued)))
	assert.Len(t, got, 2+maxQueued)
	require.NoError(t, output.Write(frame.Stdout, []byte("rrect-horse correct")))
	require.NoError(t, output.Close(false))
	assert.Equal(t, "*********** ", string(got[2+maxQueued:]), "what waits is dropped when the output breaks off")
}
