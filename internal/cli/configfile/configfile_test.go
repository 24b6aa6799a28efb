package configfile

import (
	"encoding/binary"
	"fmt"
	"os"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/pkg/api"
)

func read(t *testing.T, name, content string) api.Config {
	t.Helper()
	file, err := Read(name, strings.NewReader(content))
	require.NoError(t, err)
	return file.Config
}

func inUTF16(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

func TestTheExampleReadsTheSameHoweverItIsSaved(t *testing.T) {
	content, err := os.ReadFile("../../../examples/teams.yaml")
	require.NoError(t, err)
	wanted := read(t, "teams.yaml", string(content))
	assert.Equal(t, api.Team{
		Name: "research", Organisation: "engineering", Caps: api.Caps{MaxSandboxes: 100, MaxDisk: 2 * api.TiB, Budget: 2500 * api.Dollar},
		Defaults: api.Resources{CPU: 2 * api.Core, Memory: 4 * api.GiB}, RepoURLs: []string{"https://git.example.com/engineering"},
		Members: []api.Member{{Name: "nightly-evaluation", Caps: api.Caps{MaxSandboxes: 60, Budget: 1000 * api.Dollar}}},
	}, wanted.Teams[1])
	asJSON, err := api.Marshal(wanted)
	require.NoError(t, err)

	for name, text := range map[string]string{"teams.yaml": string(content), "teams.json": strings.ReplaceAll(string(asJSON), ",", ",\n\t")} {
		for form, saved := range map[string]string{
			"plain": text, "BOM": "\uFEFF" + text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "CR": strings.ReplaceAll(text, "\n", "\r"),
			"UTF-16LE": inUTF16(binary.LittleEndian, "\uFEFF"+text), "UTF-16BE, no BOM": inUTF16(binary.BigEndian, text),
			"no-break spaces": strings.ReplaceAll(text, " ", "\u00A0"),
			"American":        strings.ReplaceAll(text, "organisation", "organization"), "dashes": strings.ReplaceAll(text, "max_", "max-"),
		} {
			assert.Equal(t, wanted, read(t, name, saved), "%s as %s", name, form)
		}
	}
}

func TestQuantities(t *testing.T) {
	for written, wanted := range map[string]api.Caps{
		"max_memory: 512Mi": {MaxMemory: 512 << 20}, "max_memory: 512m": {MaxMemory: 512 << 20}, "max_memory: 512M": {MaxMemory: 512e6},
		"max_memory: 0.5G": {MaxMemory: 5e8}, "max_memory: 2 GiB": {MaxMemory: 2 << 30}, "max_memory: 1e9": {MaxMemory: 1e9},
		"max_cpu: 500m": {MaxCPU: 500}, "max_cpu: .5": {MaxCPU: 500}, "max_sandboxes: 010": {MaxSandboxes: 10}, `max_sandboxes: "5.0"`: {MaxSandboxes: 5},
		"budget: $12.50": {Budget: 125e8}, "budget: 0.000000001": {Budget: 1}, "budget:": {},
	} {
		assert.Equal(t, wanted, read(t, "f", "teams:\n- name: red\n  "+written).Teams[0].Caps, written)
	}
}

func TestNamesStayTextAndDocumentsAreJoined(t *testing.T) {
	config := read(t, "f", "teams: [{name: 007}, {name: no}]\n---\nteams: [{name: 2026-01-31}, {name: 1e3}]\n---\n")
	assert.Equal(t, []api.Team{{Name: "007"}, {Name: "no"}, {Name: "2026-01-31"}, {Name: "1e3"}}, config.Teams)
}

func TestModels(t *testing.T) {
	const model = "models:\n- {name: m, provider: openai, secret: KEY, input_price: 1.25, default: %s}\n"
	for word, isDefault := range map[string]bool{"true": true, "Yes": true, "'false'": false, "off": false} {
		want := api.Model{Name: "m", Provider: api.ProviderOpenAI, Secret: "KEY", InputPrice: 5 * api.Dollar / 4, Default: isDefault}
		assert.Equal(t, []api.Model{want}, read(t, "models.yaml", fmt.Sprintf(model, word)).Models)
	}
	_, err := Read("models.yaml", strings.NewReader(fmt.Sprintf(model, "maybe")))
	assert.EqualError(t, err, `models.yaml:2: models[0].default: "maybe" is neither true nor false`)
}

func TestMistakesHaveFileAndLine(t *testing.T) {
	const team = "teams:\n  - name: red\n"
	for content, wanted := range map[string]string{
		"":                                             "f:1: the file is empty",
		"\n```yaml\n" + team:                           "f:2: this is a Markdown fence",
		team + "    budget: 2.500":                     `f:3: teams[0].budget: "2.500" is ambiguous`,
		"- red":                                        "f:1: the file: must be keys with values, not a list",
		"version: 2":                                   "f:1: version: 2 is unknown",
		team + "    max_memroy: 1Gi":                   `f:3: unknown key "max_memroy"; did you mean "max_memory"?`,
		team + "    colour: red":                       `f:3: unknown key "colour"; the keys here are allow, backends,`,
		team + "    name: blue":                        `f:3: the key "name" is given twice, first at line 2`,
		team + "  - name: red":                         "f:3: teams[1]: red is given twice",
		team + "  - weight: 2":                         "f:3: teams[1].name:",
		team + "    max_memory: 512":                   "f:3: teams[0].max_memory: 512B would fit no sandbox; a number without a unit is bytes",
		team + "    max_memory: lots":                  `f:3: teams[0].max_memory: "lots" is not a size`,
		team + "    budget: 1,000":                     `f:3: teams[0].budget: "1,000" is ambiguous`,
		team + "    budget: -5":                        `f:3: teams[0].budget: "-5" is not an amount`,
		team + "    max_sandboxes: 1.000":              `f:3: teams[0].max_sandboxes: "1.000" is ambiguous`,
		team + "    defaults: {cpu: 0,5}":              `f:3: cpu: "0,5" is ambiguous`,
		team + "    members: build":                    "f:3: teams[0].members: must be a list, not a single value",
		team + "\tweight: 2":                           "f:3: this line is indented with a tab",
		team + "    weight: 2\n   budget: 3\n":         "f:4: ",
		team + "    # caf\xe9":                         "f:3: this line is not UTF-8",
		team + "    members:\n    - budget: 3":         "f:4: teams[0].members[0].name:",
		"prices:\n- backend: a\n  from: 01/02/26":      `f:3: prices[0].from: "01/02/26" is not a date`,
		"x-a: &a {<<: *a}\nteams: [*a]":                "f:1: the file's aliases repeat too much",
		"{\"teams\": [\n{\"name\": \"a\",\n\"x\":1}]}": `f:3: unknown key "x"`,
	} {
		for _, saved := range []string{content, "\uFEFF" + strings.ReplaceAll(content, "\n", "\r\n")} {
			_, err := Read("f", strings.NewReader(saved))
			assert.ErrorContains(t, err, wanted, "%q", saved)
		}
	}
	for content, wanted := range map[string]string{
		"{\"teams\": [\n{\"name\": \"a\"},\n]}": "f.json:2: JSON allows no comma after the last item",
		"// teams\n{}":                          "f.json:1: JSON has no comments",
		"{\n// teams\n}":                        "f.json:2: JSON has no comments",
		"{\"teams\": [\n{\"budget\": 1,5}]}":    "f.json:2: this number is ambiguous",
		"{\"teams\": [\n{}\n":                   "f.json:2: the JSON ends before",
	} {
		_, err := Read("f.json", strings.NewReader(content))
		assert.ErrorContains(t, err, wanted)
	}
}

func TestASmallFileCannotGrowWithoutEnd(t *testing.T) {
	var content strings.Builder
	content.WriteString("x-0: &a0 {weight: 1}\n")
	for level := range 30 {
		fmt.Fprintf(&content, "x-%d: &a%[1]d {<<: [*a%d, *a%[2]d]}\n", level+1, level)
	}
	_, err := Read("f", strings.NewReader(content.String()+"teams: [*a30]"))
	assert.ErrorContains(t, err, "aliases repeat too much")
}

func TestAServersRefusalGetsItsLine(t *testing.T) {
	file, err := Read("f", strings.NewReader("teams:\n- name: red\n  organisation: nowhere\n"))
	require.NoError(t, err)
	assert.EqualError(t, file.Locate(api.Invalidf("teams[0].organisation", "unknown")), "f:3: teams[0].organisation: unknown")
}

func TestNoCapIsWrittenUnlimited(t *testing.T) {
	for _, key := range []string{"max_sandboxes", "max_cpu", "max_memory", "max_disk", "budget", "max_storage"} {
		assert.Equal(t, api.Team{Name: "a"}, read(t, "f", "teams:\n- name: a\n  "+key+": unlimited\n").Teams[0])
		_, err := Read("f", strings.NewReader("teams:\n- name: a\n  "+key+": 0\n"))
		assert.EqualError(t, err, "f:3: teams[0]."+key+": "+api.ErrZeroCap.Error())
	}
	_, err := Read("f", strings.NewReader("teams: [{name: a, max_rate: 0}]"))
	assert.ErrorContains(t, err, api.ErrZeroLimit.Error())
	_, err = Read("f", strings.NewReader("teams: [{name: a, sandboxes: 5}]"))
	assert.ErrorContains(t, err, `did you mean "max_sandboxes"`, "only what get has printed may have such a key")
}
