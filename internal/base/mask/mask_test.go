package mask_test

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"flag"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"godel.dev/godel/internal/base/mask"
)

func init() { _ = flag.Set("rapid.seed", "1") }

func setOf(values ...string) *mask.Set {
	var secrets []mask.Secret
	for _, value := range values {
		secrets = append(secrets, mask.Secret{Value: []byte(value), Replacement: "#"})
	}
	return mask.New(secrets...)
}

func TestForms(t *testing.T) {
	const value = `sk-a/b+c d"e<f>?~~~0123456789`
	set := setOf(value + "\n")
	asJSON, err := json.Marshal(value)
	require.NoError(t, err)
	for _, form := range []string{
		value, url.QueryEscape(value), url.PathEscape(value), hex.EncodeToString([]byte(value)), strings.Trim(string(asJSON), `"`),
		base64.StdEncoding.EncodeToString([]byte(value)), base64.URLEncoding.EncodeToString([]byte(value)),
	} {
		assert.Equal(t, "a # z", set.String("a "+form+" z"))
	}
	for _, user := range []string{"u:", "us:", "use:"} {
		assert.Regexp(t, `^.{0,6}#.{0,6}$`, set.String(base64.StdEncoding.EncodeToString([]byte(user+value+"!"))))
	}
	assert.Equal(t, "abc", setOf("abc", "", "   ").String("abc"))
}

func TestLongValues(t *testing.T) {
	first, second := strings.Repeat("Ab1", 20), strings.Repeat("Cd2", 20)
	key := "-----BEGIN KEY-----\n" + first + "\n" + second + "\n-----END KEY-----\n"
	set := setOf(key)
	assert.Equal(t, "#\n", set.String(key))
	assert.Equal(t, "#\r\n", set.String(strings.ReplaceAll(key, "\n", "\r\n")))
	assert.Equal(t, "> #\n> #\n-----END KEY-----", set.String("> "+first+"\n> "+second+"\n-----END KEY-----"))
	encoded := base64.StdEncoding.EncodeToString([]byte(key))
	assert.Equal(t, "#\n#\n#\n", set.String(encoded[:76]+"\n"+encoded[76:152]+"\n"+encoded[152:]+"\n"))
}

func TestOnlyAPossibleStartWaits(t *testing.T) {
	var out bytes.Buffer
	writer := setOf("secret").Writer(&out)
	for _, step := range [][2]string{{"data: 1\n\n", "data: 1\n\n"}, {"a sec", "a "}, {"ond se", "second "}, {"cret sec", "# "}} {
		_, err := writer.Write([]byte(step[0]))
		require.NoError(t, err)
		assert.Equal(t, step[1], string(out.Next(100)))
	}
	require.NoError(t, writer.Flush())
	assert.Equal(t, "sec", out.String())
}

func TestPiecesMakeNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values := rapid.SliceOfN(rapid.StringMatching("[ab]{4,7}"), 1, 3).Draw(t, "values")
		pieces := rapid.SliceOfN(rapid.StringMatching("[ab]{0,6}"), 0, 12).Draw(t, "pieces")
		set, text := setOf(values...), strings.Join(pieces, "")
		var masked, starred []byte
		stream, sameLength := set.Stream(), set.SameLengthStream()
		for _, piece := range pieces {
			masked, starred = stream.Append(masked, []byte(piece)), sameLength.Append(starred, []byte(piece))
		}
		require.Equal(t, set.String(text), string(stream.Flush(masked)))
		want := []byte(text)
		for at := range text {
			for _, value := range values {
				if strings.HasPrefix(text[at:], value) {
					copy(want[at:], strings.Repeat("*", len(value)))
				}
			}
		}
		require.Equal(t, string(want), string(sameLength.Flush(starred)))
	})
}

func BenchmarkStream(b *testing.B) {
	piece, stream := make([]byte, 64<<10), setOf(rand.Text(), rand.Text(), rand.Text()).Stream()
	_, _ = rand.Read(piece)
	b.SetBytes(int64(len(piece)))
	var out []byte
	for b.Loop() {
		out = stream.Append(out[:0], piece)
	}
}
