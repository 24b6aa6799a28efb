package dockerfile

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

// inFolder makes a new working folder, and returns its real path.
func inFolder(t *testing.T, files map[string]string) string {
	dir := realPath(t.TempDir())
	t.Chdir(dir)
	write(t, files)
	return dir
}

// write takes a content that starts with "->" for a link.
func write(t *testing.T, files map[string]string) {
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(content, "->"); isLink {
			require.NoError(t, os.Symlink(target, name))
		} else {
			require.NoError(t, os.WriteFile(name, []byte(content), 0o644))
		}
	}
}

func load(t *testing.T, text string, options Options) *Plan {
	t.Helper()
	write(t, map[string]string{"Dockerfile": text})
	plan, err := Load("Dockerfile", options)
	require.NoError(t, err)
	return plan
}

func TestFaultsHaveTheirLine(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "private")
	write(t, map[string]string{outside: "private"})
	dir := inFolder(t, map[string]string{
		"file": "", "ignored": "", ".dockerignore": "ignored", "absolute": "->" + outside, "up": "->" + strings.Repeat("../", 20) + outside,
		"folder": "->" + filepath.Dir(outside), "to-ignored": "->ignored", "loop": "->loop",
	})
	for text, want := range map[string]string{
		"":                                  "1: file with no instructions",
		"ARG A":                             "1: there is no FROM",
		"RUN true":                          "1: only ARG can come before",
		"# syntax=other/frontend\nFROM a":   `1: the syntax "other/frontend" is not supported`,
		"ARG A\nFROM $A":                    "2: the image's name is empty",
		"FROM a b":                          "1: write FROM IMAGE",
		"FROM a AS x\nFROM b AS X":          "2: line 1 has a stage named X",
		"FROM a\nRUM true":                  `2: "RUM" is not an instruction`,
		"FROM a\nRUN a \\\n b\nENV A":       "4: ENV must have two arguments",
		"FROM a\nENV A=\xe9":                "2: this line is not UTF-8",
		"FROM a\nENV A=${B":                 "2: failed to process",
		"ARG A\nFROM ${A:?needed}":          "2: failed to process",
		"FROM a\nSHELL bash -c":             "2: SHELL takes a JSON list",
		"FROM a\nRUN <<EOF\ntrue":           "2: unterminated heredoc",
		"FROM a\nRUN --network=host x":      "2: RUN --network=host is not supported",
		"FROM a\nRUN --security=insecure x": "2: RUN --security=insecure is not supported",
		"FROM a\nRUN --mount=type=ssh x":    "2: --mount=type=ssh is not supported",
		"FROM a\nRUN --mount=type=cache x":  "2: --mount needs a target",
		"FROM a\nRUN --mount=tagret=/a x":   `2: --mount has no option "tagret"`,
		"FROM a\nCOPY file":                 "2: COPY needs a source and a destination",
		"FROM a\nCOPY --owner=a file /":     "2: COPY --owner is not supported; it takes --from,",
		"FROM a\nCOPY --chown file /":       "2: write --chown=VALUE",
		"FROM a\nCOPY --chmod=rw file /":    "2: --chmod=rw is neither",
		"FROM a\nCOPY --from=1 a b":         "2: --from=1 must name a stage above",
		"FROM a AS x\nCOPY --from=x a b":    "2: --from=x must name a stage above",
		"FROM a\nCOPY https://a.test/b /":   "2: COPY takes no URL",
		"FROM a\nADD git@a.test:b.git /":    "2: ADD takes only the http or https URL of a file",
		"FROM a\nADD --checksum=1 file /":   "2: --checksum is for one URL",
		"FROM a AS x\nONBUILD RUN\nFROM x":  "3: its base has ONBUILD",
		"FROM a\nCOPY ignored /":            `2: .dockerignore leaves out "ignored"`,
		"FROM a\nCOPY to-ignored /":         `2: .dockerignore leaves out "to-ignored"`,
		"FROM a\nCOPY loop /":               "2: \"loop\": too many levels",
		"FROM a\nCOPY file missing /":       "2: the context " + dir + ` has no "missing"`,
		"FROM a\nCOPY absolute /":           "2: the context",
		"FROM a\nCOPY up /":                 "2: the context",
		"FROM a\nCOPY folder/private /":     "2: the context",
		"FROM a\nCOPY " + outside + " /":    "2: the context",
		"FROM a\nRUN --mount=source=" + strings.Repeat("../", 20) + outside + ",target=/a x": "2: the context",
	} {
		write(t, map[string]string{"Dockerfile": text})
		_, err := Load("Dockerfile", Options{})
		assert.ErrorContains(t, err, "Dockerfile:"+want, text)
	}
	write(t, map[string]string{"Dockerfile": "FROM a AS one\nFROM b AS two"})
	_, err := Load("Dockerfile", Options{Target: "three"})
	require.ErrorContains(t, err, `no stage "three"; it has one, two`)
	write(t, map[string]string{".dockerignore": "# fine\n\na\n[b\n"})
	_, err = Load("Dockerfile", Options{})
	require.ErrorContains(t, err, ".dockerignore:4: ")
}

func TestVariables(t *testing.T) {
	inFolder(t, nil)
	plan := load(t, `ARG GLOBAL=g OTHER=${GLOBAL}o UNUSED=u
FROM scratch AS first
ARG OTHER GIVEN=default EMPTY TARGETARCH
ENV A=1 B=${A:-none} C='$OTHER' D="$OTHER \"x\"" E=${GIVEN%en} F=$GLOBAL
ENV OLD the $A way
FROM first
RUN true`, Options{Args: map[string]string{"GIVEN": "given"}})
	assert.Equal(t, map[string]string{
		"PATH": defaultPath, "OTHER": "go", "GIVEN": "given", "TARGETARCH": runtime.GOARCH,
		"A": "1", "B": "none", "C": "$OTHER", "D": `go "x"`, "E": "giv", "F": "", "OLD": "the 1 way",
	}, plan.steps[0].spec.Run.Env)
}

func TestOnlyWhatTheTargetNeedsIsPlanned(t *testing.T) {
	inFolder(t, nil)
	plan := load(t, "FROM a:$TARGETARCH\nRUN one\nFROM b AS unused\nCOPY missing /\nFROM c AS Last\nCOPY --from=0 x /\nRUN --mount=from=d,target=/d two\nFROM e", Options{Target: "last"})
	assert.ElementsMatch(t, []string{"a:" + runtime.GOARCH, "c", "d"}, plan.images)
	assert.Len(t, plan.steps, 3)
	require.NoError(t, plan.resolve("riscv64"))
	assert.Contains(t, plan.images, "a:riscv64")
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	inFolder(t, nil)
	const text = "FROM a\n# Ren\u00e9\nRUN one \\\n  two\nRUN <<EOF\nthree\nEOF\n"
	wide := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, saved := range []string{
		text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), strings.TrimSpace(text), string(wide),
		strings.ReplaceAll(text, "\u00e9", "\xe9"), "# escape=`\n" + strings.ReplaceAll(text, `\`, "`"),
	} {
		steps := load(t, saved, Options{}).steps
		require.Len(t, steps, 2, "%q", saved)
		assert.Equal(t, []string{"one   two", "three\n"}, []string{steps[0].spec.Run.Argv[2], steps[1].spec.Run.Argv[2]}, "%q", saved)
	}
}

func TestDockerignore(t *testing.T) {
	inFolder(t, map[string]string{"a.md": "", "b.txt": "", "src/c.md": "", "src/deep/d.go": "", "vendor/e/f.go": ""})
	for patterns, want := range map[string]string{
		"*.md\n/vendor/\n# src":         "b.txt src src/c.md src/deep src/deep/d.go",
		"**/*.md\nvendor\nsrc/*/*.go":   "b.txt src src/deep",
		"*\n!src/deep":                  "src src/deep src/deep/d.go",
		"*\n!**/*.go":                   "src src/deep src/deep/d.go vendor vendor/e vendor/e/f.go",
		"*\r\n!*.md\r\n!*/e\r\n**/f.go": "a.md vendor vendor/e",
	} {
		write(t, map[string]string{".dockerignore": "*", "Dockerfile.dockerignore": "*ocker*\n" + patterns})
		var names []string
		require.NoError(t, load(t, "FROM a", Options{}).context.walk(buildstep.Selection{Patterns: []string{"."}}, func(file buildstep.File) error {
			names = append(names, file.Name)
			return nil
		}))
		assert.Equal(t, ". "+want, strings.Join(names, " "), patterns)
	}
}

func TestDigestFollowsTheEnvironmentAndNotTheCode(t *testing.T) {
	inFolder(t, map[string]string{"package.json": "", "src/a.js": "", ".devcontainer/scripts/a.sh": "", "image.tar": ""})
	text, options := "FROM image.tar\nARG A\nCOPY package*.json ./\nCOPY .devcontainer/scripts /\nCOPY . .\n", Options{}
	var seen []string
	changes := func(files map[string]string) bool {
		write(t, files)
		digest, err := load(t, text, options).Digest()
		require.NoError(t, err)
		defer func() { seen = append(seen, digest) }()
		return !slices.Contains(seen, digest)
	}
	changes(nil)
	assert.False(t, changes(map[string]string{"src/a.js": "edited", "new.js": "", "package.json": ""}))
	for _, name := range []string{"package.json", "package-lock.json", ".devcontainer/scripts/a.sh", "image.tar", ".dockerignore"} {
		assert.True(t, changes(map[string]string{name: "changed"}), name)
	}
	options.Args = map[string]string{"A": "1"}
	assert.True(t, changes(nil))
	text += "RUN true"
	assert.True(t, changes(nil))
}

func TestReach(t *testing.T) {
	dir := inFolder(t, map[string]string{
		"repo/.devcontainer/devcontainer.json": `{"build": {"dockerfile": "Dockerfile", "context": "../../sibling", "args": {"A": "${localEnv:TOKEN}"}},
			"name": "${localEnv:NEVER_READ}", "features": {"./linked": {}, "registry.test/feature:1": {}}}`,
		"repo/.devcontainer/Dockerfile": "->../../Dockerfile", "repo/.devcontainer/linked": "->../../feature",
		"repo/inside.tar": "", "repo/linked.tar": "->../outside.tar", "outside.tar": "", "sibling/file": "",
		"feature/devcontainer-feature.json": `{"dependsOn": {"registry.test/needed": {}}}`,
		"Dockerfile":                        "FROM debian\nCOPY --from=../inside.tar a b\nCOPY --from=docker-archive:../linked.tar:tag a b\nCOPY --from=scratch a b",
	})
	plan, err := LoadDevcontainer("repo", Options{})
	require.NoError(t, err)
	assert.Equal(t, Reach{
		Paths:     []string{dir + "/Dockerfile", dir + "/feature", dir + "/feature/devcontainer-feature.json", dir + "/outside.tar", dir + "/sibling"},
		Images:    []string{"debian", "registry.test/feature:1", "registry.test/needed"},
		Variables: []string{"TOKEN"},
	}, plan.Reach("repo"))
}

func TestDevcontainer(t *testing.T) {
	t.Setenv("MINE", "mine")
	dir := inFolder(t, map[string]string{".devcontainer/python/devcontainer.json": "\ufeff" + `{
	"image": "python:${localEnv:NOT_SET:3}", /* a comment */
	"containerUser": "container",
	"containerEnv": {"NAME": "${localWorkspaceFolderBasename}", "NUMBER": 1, "LEFT": "${other}", "MINE": "${env:MINE}"},
	"remoteEnv": {"PATH": "${containerEnv:PATH}:${containerEnv:NOT_SET:/more}", "GONE": null},
	"postCreateCommand": {"b": "one; two", "a": ["it's", "a b"]},
	"onCreateCommand": "first && second",
	"runArgs": ["--gpus=all"], "mounts": [], "features": {}, "customizations": {"vscode": {}, "godel": {"ignore": ["runArgs"]}},
} // the end`})
	plan, err := LoadDevcontainer(".", Options{})
	require.NoError(t, err)
	assert.Equal(t, dir, plan.Workspace)
	assert.Equal(t, []string{"python:3"}, plan.images)
	assert.Equal(t, []string{"first && second", "set +e; one; two", `'it'\''s' 'a b'`}, plan.Setup)
	assert.Empty(t, plan.Warnings)
	assert.Equal(t, map[string]string{"MINE": "mine"}, plan.container.Private)
	assert.Equal(t, api.ImageConfig{User: "container", Env: map[string]string{"PATH": "/bin:/more", "NAME": filepath.Base(dir), "NUMBER": "1", "LEFT": "${other}"}},
		plan.container.configure(api.ImageConfig{User: "image", Env: map[string]string{"PATH": "/bin", "GONE": "1"}}))

	write(t, map[string]string{".devcontainer/go/devcontainer.json": ""})
	_, err = LoadDevcontainer(".", Options{})
	require.ErrorContains(t, err, "name one of .devcontainer/go/devcontainer.json, .devcontainer/python/")
	for text, want := range map[string]string{
		"{\n\"image\" \"a\"}":                   "2: this is not JSON",
		"[]":                                    "1: the file must be an object",
		"{}":                                    "1: the file needs an image",
		"{\n\"runArgs\": [\"-p\"]}":             "2: runArgs is not supported",
		"{\n\"image\": []}":                     "2: image must be a string",
		"{\n\"dockerComposeFile\": [\"a\"]}":    "2: dockerComposeFile is not supported",
		"{\"build\": {\n\"options\": [\"a\"]}}": "2: options is not supported",
		"{\"build\": {\n\"dockerfile\": \"none\"}}":          "2: there is no file none",
		"{\"features\": {\n\"docker-in-docker\": \"20\"}}":   `2: the feature "docker-in-docker" is not supported`,
		"{\"features\": {\n\"oci:/host/path\": {}}}":         `2: the feature "oci:/host/path" is not supported`,
		"{\"features\": {\n\"https://a.test/a.tgz\": {}}}":   `2: the feature "https://a.test/a.tgz" is not supported`,
		"{\"postCreateCommand\": {\n\"a\": {\"b\": \"c\"}}}": "2: a must be a string or a list",
	} {
		write(t, map[string]string{".devcontainer.json": text})
		_, err := LoadDevcontainer(".", Options{})
		assert.ErrorContains(t, err, ".devcontainer.json:"+want, text)
	}
}

func TestTheFolderThatHasTheCode(t *testing.T) {
	dir := inFolder(t, map[string]string{"package.json": "", "src/a.js": ""})
	for text, want := range map[string]string{
		"COPY . /srv/app\nWORKDIR /srv":                   "/srv/app",
		"WORKDIR /app\nCOPY package*.json ./":             "/app",
		"WORKDIR /app\nCOPY src/ /app/src/":               "/app",
		"WORKDIR /workspace\nCOPY . .":                    "/workspace",
		"WORKDIR /app\nCOPY src .":                        "",
		"WORKDIR /app\nCOPY package.json /usr/local/bin/": "",
		"WORKDIR /build\nCOPY package.json .\nWORKDIR /a": "",
		"WORKDIR /home/node\nCOPY . .":                    "",
		"COPY . .":                                        "",
	} {
		plan := load(t, "FROM scratch\n"+text, Options{})
		plan.ForProject(dir, nil)
		_, end, err := plan.newScope(api.ImageConfig{}, false).evaluate(plan.target)
		require.NoError(t, err)
		finish := &buildstep.Finish{Code: &buildstep.Code{}}
		(&builder{plan: plan, progress: io.Discard}).replaceCode(end, finish)
		assert.Equal(t, want, finish.Code.Folder, text)
	}
}

func TestAProjectsContextHasWhatGitShows(t *testing.T) {
	dir := inFolder(t, map[string]string{"a": "", "ignored": "", "link": "->ignored", "module/.git": "", "module/b": "", "module/ignored": ""})
	plan := load(t, "FROM a\nCOPY . .", Options{})
	plan.ForProject(dir, func(_ context.Context, workTree string) ([]string, error) {
		return map[string][]string{dir: {"a", "link", "module"}, dir + "/module": {"b"}}[workTree], nil
	})
	require.NoError(t, plan.hideIgnored(t.Context()))
	var names []string
	require.NoError(t, plan.context.walk(buildstep.Selection{Patterns: []string{"."}}, func(file buildstep.File) error {
		names = append(names, file.Name)
		return nil
	}))
	assert.Equal(t, []string{".", "a", "link", "module", "module/b"}, names)
	assert.ErrorContains(t, plan.context.walk(buildstep.Selection{Patterns: []string{"link"}}, nil), `git ignores "link"`)
}
