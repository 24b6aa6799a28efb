package dockerfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"godel.dev/godel/pkg/api"
)

const maxTextSize = 4 * api.MiB

// readText reads one of the files that the plan is made of, and notes it for Digest and Reach.
func (p *Plan) readText(path string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return "", api.Errorf(api.CodeNotFound, "there is no file %s", path)
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", api.Errorf(api.CodeInvalid, "%s is not a regular file", path)
	case info.Size() > int64(maxTextSize):
		return "", api.Errorf(api.CodeTooLarge, "%s has more than %s", path, maxTextSize)
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	// Windows saves files with a byte order mark, some as UTF-16, and with line ends that a shell would choke on.
	if content, _, err = transform.Bytes(encoding.BOMOverride(transform.Nop), content); err != nil {
		return "", api.Errorf(api.CodeInvalid, "%s cannot be read: %v; save it as UTF-8", path, err)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content))
	absolute, err := filepath.Abs(path)
	p.read, p.texts = append(p.read, absolute), append(p.texts, text)
	return text, err
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(letter rune) bool { return unicode.IsSpace(letter) || unicode.IsControl(letter) }), " ")
}
