package eventwire

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// DeriveID makes an id from what caused an event, so that doing the work again gives the same id.
func DeriveID(inputs ...any) string { return hex.EncodeToString(digest(inputs...)[:16]) }

func digest(inputs ...any) []byte {
	hash := sha256.New()
	for _, input := range inputs {
		text := fmt.Sprint(input)
		fmt.Fprintf(hash, "%d:%s", len(text), text)
	}
	return hash.Sum(nil)
}

// DeriveTrace makes a traceparent from what caused an event that came with none.
func DeriveTrace(inputs ...any) string {
	sum := digest(inputs...)
	return fmt.Sprintf("00-%x-%x-01", sum[:16], sum[16:24])
}

// IsTraceParent reports whether text is a W3C traceparent.
func IsTraceParent(text string) bool {
	parts := strings.Split(text, "-")
	if len(text) != 55 || len(parts) != 4 || parts[0] == "ff" || strings.Trim(text, "0123456789abcdef-") != "" {
		return false
	}
	trace, span := parts[1], parts[2]
	return len(parts[0]) == 2 && len(trace) == 32 && len(span) == 16 &&
		strings.Trim(trace, "0") != "" && strings.Trim(span, "0") != ""
}
