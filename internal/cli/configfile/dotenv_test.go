package configfile

import (
	"encoding/binary"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const sampleEnv = `# The app
export NAME=shop
  SPACED = some words   # and a comment
EMPTY=
ONLY_COMMENT= # nothing
COLOUR=#fff
URL=postgres://u:p@db/shop?a=1&b=2#top
SINGLE='it is $NAME \n # here' # not this
DOUBLE="say \"hi\"\tto $NAME\n\\ \d"
TICKS=` + "`it's \"both\"`" + `
PEM="-----BEGIN KEY-----
# abc==

-----END KEY-----"
JSON={"a": "b"}
WINDOWS=C:\new\table
HASH=$2b$10$N9qo8uLOickgx2ZMRZoMye
PASSWORD="pa$$word$"
ESCAPED=\$NAME
BRACES=${NAME}_db
DEFAULTS=${EMPTY:-one}/${EMPTY-two}/${UNSET:-${NAME}}/${UNSET-}
spring.profile-name=Zürich
NAME=later
export NAME`

func TestEnvFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	t.Setenv("UNSET", "the host's")
	for form, saved := range map[string]string{
		"plain": sampleEnv, "last newline": sampleEnv + "\n", "BOM": "\uFEFF" + sampleEnv, "CRLF": strings.ReplaceAll(sampleEnv, "\n", "\r\n"),
		"UTF-16": inUTF16(binary.LittleEndian, "\uFEFF"+sampleEnv),
	} {
		env := map[string]string{}
		require.NoError(t, ReadEnv(".env", strings.NewReader(saved), env), form)
		assert.Equal(t, map[string]string{
			"NAME": "later", "SPACED": "some words", "EMPTY": "", "ONLY_COMMENT": "", "COLOUR": "#fff", "URL": "postgres://u:p@db/shop?a=1&b=2#top",
			"SINGLE": `it is $NAME \n # here`, "DOUBLE": "say \"hi\"\tto shop\n\\ \\d", "TICKS": `it's "both"`,
			"PEM": "-----BEGIN KEY-----\n# abc==\n\n-----END KEY-----", "JSON": `{"a": "b"}`, "WINDOWS": `C:\new\table`,
			"HASH": "$2b$10$N9qo8uLOickgx2ZMRZoMye", "PASSWORD": "pa$$word$", "ESCAPED": "$NAME", "BRACES": "shop_db",
			"DEFAULTS": "one//shop/", "spring.profile-name": "Zürich",
		}, env, form)
	}
}

func TestEnvFileErrorsNameTheLineAndNoValue(t *testing.T) {
	for line, wanted := range map[string]string{
		"hush":                      "not KEY=VALUE",
		"KEY: hush":                 "not KEY=VALUE",
		"=hush":                     "not KEY=VALUE",
		"MY KEY=hush":               "not KEY=VALUE",
		"KEY=\"hush\nB=2":           `KEY: its " is never closed`,
		"KEY='hush\nB='2'":          "KEY: there is text after its closing '",
		"KEY=hush${HOME}":           "KEY: no line above sets HOME",
		"KEY=hush${A":               "KEY: it has a ${ that is not ${NAME}",
		"KEY=${A:?hush}":            "KEY: only ${NAME} and ${NAME:-default}",
		"KEY=hush\xff":              "not UTF-8",
		"KEY=" + nested("hush", 20): "KEY: it has a ${",
	} {
		err := ReadEnv("my.env", strings.NewReader("A='two\nlines'\n"+line), map[string]string{})
		require.ErrorContains(t, err, "my.env:3: ", line)
		assert.ErrorContains(t, err, wanted)
		assert.NotContains(t, err.Error(), "hush")
	}
	assert.ErrorContains(t, ReadEnv(".env", strings.NewReader("A=x\n"+strings.Repeat("A=$A$A\n", 64)), map[string]string{}), "the values take more than")
}

func nested(text string, depth int) string {
	return strings.Repeat("${X:-", depth) + text + strings.Repeat("}", depth)
}

func FuzzReadEnv(f *testing.F) {
	f.Add(sampleEnv)
	f.Fuzz(func(t *testing.T, text string) {
		if err := ReadEnv(".env", strings.NewReader(text), map[string]string{}); err != nil {
			assert.Regexp(t, `^\.env:\d+: `, err.Error())
		}
	})
}
