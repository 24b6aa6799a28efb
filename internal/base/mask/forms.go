package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// minPart is the shortest piece of a value that is masked by itself.
const minPart = 16

// forms lists the ways in which ordinary programs print a value.
func forms(whole []byte) [][]byte {
	// A value that came from a file or from echo ends in a newline, which programs drop.
	value := bytes.TrimSpace(whole)
	if len(value) < MinLength {
		return nil
	}
	text := string(value)
	query := url.QueryEscape(text)
	found := []string{
		text, strings.ReplaceAll(text, "\n", "\r\n"), hex.EncodeToString(value),
		query, url.PathEscape(text), strings.ReplaceAll(query, "+", "%20"), strings.NewReplacer("+", "%20", "%2F", "/").Replace(query),
		quoted(text, true), quoted(text, false), strings.ReplaceAll(quoted(text, false), "/", `\/`),
	}
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
		found = append(found, encoding.EncodeToString(value))
		for offset := range 3 {
			found = append(found, embedded(encoding, value, offset))
		}
	}
	// The base64 command breaks its lines.
	for _, source := range []string{text, text + "\n"} {
		for line := range slices.Chunk([]byte(base64.StdEncoding.EncodeToString([]byte(source))), 76) {
			found = appendPart(found, string(line))
		}
	}
	// The lines of a key are often printed with something before each. Its armour is no secret.
	for line := range strings.Lines(text) {
		if !strings.HasPrefix(line, "-----") {
			found = appendPart(found, strings.TrimSpace(line))
		}
	}
	slices.Sort(found)
	var distinct [][]byte
	for _, form := range slices.Compact(found) {
		if len(form) >= MinLength {
			distinct = append(distinct, []byte(form))
		}
	}
	return distinct
}

func appendPart(found []string, part string) []string {
	if len(part) < minPart {
		return found
	}
	return append(found, part)
}

// embedded returns the characters that depend on value alone, when offset bytes come before it.
func embedded(encoding *base64.Encoding, value []byte, offset int) string {
	encoded := encoding.EncodeToString(append(make([]byte, offset), value...))
	return encoded[(offset*8+5)/6 : (offset+len(value))*8/6]
}

func quoted(text string, escapeHTML bool) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(text)
	return out.String()[1 : out.Len()-2]
}
