package e2e

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/gittest"
	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/internal/testkit/imagetest"
	"godel.dev/godel/pkg/api"
)

// builder is a stack with a registry that has the images base and, with another USER, as-app.
type builder struct {
	*stack
	registry *imagetest.Registry
}

func newBuilder(t *testing.T) builder {
	hosttest.Require(t, hostIsolation != api.IsolationNone && os.Geteuid() == 0, "images with several users", "run the tests as root on Linux")
	b := builder{upStack(t), imagetest.NewRegistry(t)}
	files := imagetest.Base(t, "cp", "find", "sort")
	b.registry.Push("base", imagetest.New(t, imagetest.Config{Env: []string{"PATH=/bin", "PLACE=/srv"}}, files))
	b.registry.Push("as-app", imagetest.New(t, imagetest.Config{User: "app", WorkingDir: "/home/app"}, files))
	return b
}

func (b builder) run(name string, test func(*testing.T, builder)) {
	b.stack.run(name, func(t *testing.T, s *stack) { test(t, builder{s.in(t.TempDir()), b.registry}) })
}

// write puts files in the working folder. In them "@/" stands for the registry.
func (b builder) write(files imagetest.Layer) {
	for name, file := range files {
		path := filepath.Join(b.dir, name)
		require.NoError(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
		if file.Link != "" {
			require.NoError(b.t, os.Symlink(file.Link, path))
		} else {
			require.NoError(b.t, os.WriteFile(path, []byte(strings.ReplaceAll(file.Content, "@/", b.registry.Address+"/")), cmp.Or(file.Mode, 0o644)))
		}
	}
}

func (b builder) dockerfile(text string) { b.write(imagetest.Layer{"Dockerfile": {Content: text}}) }

func (b builder) startBuild(name string, flags ...string) *process {
	return b.start(append([]string{"template", "build", name, "--dockerfile", "Dockerfile"}, flags...)...)
}

func (b builder) build(name string, flags ...string) result {
	b.t.Helper()
	built := b.startBuild(name, flags...).wait()
	require.Zero(b.t, built.code, built.stderr)
	return built
}

func (b builder) sh(template, script string) string {
	b.t.Helper()
	return b.godel("run", "--ephemeral", "--template", template, "--", "sh", "-ec", script)
}

// list has the mode, the owner and the name of all that is in a folder.
func (b builder) list(template, folder string) []string {
	b.t.Helper()
	return strings.Split(strings.TrimSpace(b.sh(template, "cd "+folder+`; find . -mindepth 1 -printf '%P %m %U:%G%l\n' | sort`)), "\n")
}

func TestDockerfiles(t *testing.T) {
	b := newBuilder(t)
	b.run("stages and settings", stagesAndSettings)
	b.run("copies", copies)
	b.run("owners", ownersSurviveAChangeOfUser)
	b.run("mounts", mountsLeaveNothing)
	b.run("cache", stepsAreCached)
	b.run("callers", callersShareSteps)
	b.run("failures", failuresHaveTheirLine)
	b.run("network", buildsReachWhatTheyAreAllowed)
	b.run("devcontainer", devcontainerIsBuilt)
	b.run("features", featuresAreInstalled)
	b.run("a project", projectRunsItsOwnCode)
	b.run("a quota of one", func(t *testing.T, b builder) {
		b.godel("team", "set", "default", "--max-sandboxes", "1")
		b.dockerfile("FROM @/base AS one\nRUN echo quota > /made\nFROM @/base\nCOPY --from=one /made /\n")
		b.build("quota")
		assert.Equal(t, "quota\n", b.sh("quota", "cat /made"))
	})
}

func stagesAndSettings(t *testing.T, b builder) {
	b.dockerfile(`# syntax=docker/dockerfile:1
ARG NAME=base VERSION=1
FROM --platform=$BUILDPLATFORM @/${NAME} AS compile
ARG VERSION TARGETOS
WORKDIR $PLACE
WORKDIR out
RUN ["sh", "-c", "echo $VERSION $TARGETOS $PWD $HOME ${USER:-nobody} > result"]
SHELL ["/bin/env", "WHO=shell", "sh", "-c"]
RUN <<EOF
echo $WHO >> result
EOF
RUN <<-EOF
	#!/bin/sh
	echo script >> result
EOF
RUN cat <<ONE >> result && cat <<'TWO' >> result
$VERSION
ONE
$VERSION
TWO

FROM @/missing AS unused
RUN false

FROM scratch AS bare
COPY --from=@/base / /

FROM bare AS final
COPY --from=compile /srv/out/ /app
ARG VERSION
ENV FIRST="a b" PATH=/app:/bin
ENV SECOND $FIRST c
USER app
WORKDIR /home/app/new
EXPOSE 80
LABEL a=b
ENTRYPOINT ["false"]

FROM final
RUN false
`)
	built := b.build("stages", "--target", "final", "--build-arg", "VERSION=2", "--build-arg", "SPARE=1", "--setup", "echo $FIRST > setup", "-e", "THIRD=3")
	assert.Equal(t, "stages:1\n", built.stdout)
	assert.Contains(t, built.stderr, "has no ARG SPARE")
	assert.Equal(t, "2 linux /srv/out /root nobody\nshell\nscript\n2\n$VERSION\n", b.sh("stages", "cat /app/result"))
	assert.Equal(t, "1234 /home/app/new a b c 3 /app:/bin a b\n",
		b.sh("stages", `test ! -e /srv -a ! -e /home/.godel-build; echo $(id -u) $PWD $SECOND $THIRD $PATH $VERSION $PLACE $GODEL_SETUP_STEP $(cat setup)`))
	assert.NotContains(t, b.godel("template", "ls", "--cache", "--json")+b.godel("events"), "a b c", "ENV's values are in no list and no fact")
}

func copies(t *testing.T, b builder) {
	outside := t.TempDir() + "/outside"
	require.NoError(t, os.WriteFile(outside, []byte("private"), 0o644))
	b.write(imagetest.Layer{
		"a.txt": {Content: "a"}, "b.txt": {Content: "b", Mode: 0o755}, "hidden.key": {}, "link": {Link: "/src/c.go"},
		"src/c.go": {Content: "c"}, "src/c.md": {}, "src/deep/d.go": {}, "src/deep/e.key": {}, "src/out": {Link: outside},
		".dockerignore": {Content: "**/*.key\n"},
		"pack.bin":      {Content: string(imagetest.Layer{"packed/f": {User: 7, Group: 8}}.Tar(t))},
	})
	b.dockerfile(`FROM @/base
WORKDIR /out
COPY a.txt renamed
COPY *.txt none* wild/
COPY --chown=app --chmod=u+x,go-r --link a.txt owned/file
COPY --chown=7 ../b.txt owned
COPY --exclude=*.md src folder
COPY --parents src/./**/*.go parents/
COPY link followed
COPY pack.bin .
ADD pack.bin a.txt added/
COPY --chmod=600 <<EOF note
"$PLACE" \$PLACE
EOF
`)
	b.build("copies")
	assert.Equal(t, []string{
		"added 755 0:0", "added/a.txt 644 0:0", "added/packed 755 0:0", "added/packed/f 644 7:8",
		"folder 755 0:0", "folder/c.go 644 0:0", "folder/deep 755 0:0", "folder/deep/d.go 644 0:0", "folder/out 777 0:0" + outside,
		"followed 644 0:0", "note 600 0:0", "owned 755 1234:50", "owned/b.txt 755 7:7", "owned/file 700 1234:50", "pack.bin 644 0:0",
		"parents 755 0:0", "parents/c.go 644 0:0", "parents/deep 755 0:0", "parents/deep/d.go 644 0:0",
		"renamed 644 0:0", "wild 755 0:0", "wild/a.txt 644 0:0", "wild/b.txt 755 0:0",
	}, b.list("copies", "/out"))
	assert.Equal(t, "ac\"/srv\" $PLACE\n", b.sh("copies", "cat renamed followed note"))
}

func ownersSurviveAChangeOfUser(t *testing.T, b builder) {
	b.dockerfile(`FROM @/as-app
RUN touch by-app
USER root
RUN mkdir /workspace /home/agent && chown 77 /workspace && touch by-root /tmp/by-root && chmod 4755 by-root
USER 77:77
RUN touch /workspace/by-77 && echo reopened > /dev/stderr
`)
	b.build("owners")
	assert.Equal(t, []string{"by-app 644 1234:50", "by-root 4755 0:0"}, b.list("owners", "/home/app"))
	assert.Equal(t, "77 0 0 77\n", b.sh("owners", "touch /workspace/new /tmp/new; echo $(id -u) $(stat -c %u /etc/passwd /tmp/by-root /workspace/by-77)"))
}

func mountsLeaveNothing(t *testing.T, b builder) {
	require.Zero(t, b.feed("the value", "secret", "set", "NPM_TOKEN").code)
	b.write(imagetest.Layer{"src/file": {Content: "bound "}})
	b.dockerfile(`FROM @/base AS tools
RUN echo tool > /tool
FROM @/base
WORKDIR /out
RUN mkdir kept && echo own > kept/own && echo own > file
RUN --mount=type=cache,target=kept --mount=type=tmpfs,target=scratch/deep test ! -e kept/own && echo cached > kept/new && touch scratch/deep/x
RUN --mount=type=cache,target=kept --mount=source=src,target=src --mount=source=src/file,target=file --mount=from=tools,source=/tool,target=/t \
    cat kept/new src/file file /t > seen
RUN --mount=type=secret,id=npm-token --mount=type=secret,id=NPM_TOKEN,env=TOKEN,required --mount=type=secret,id=absent \
    test "$(cat /run/secrets/npm-token) $TOKEN" = "the value the value" && test ! -e /run/secrets/absent
`)
	b.fails(1, "Dockerfile:9: this needs the secret NPM_TOKEN", "template", "build", "mounts", "--dockerfile", "Dockerfile")
	b.build("mounts", "--setup-secret", "NPM_TOKEN")
	assert.Equal(t, []string{"file 644 0:0", "kept 755 0:0", "kept/own 644 0:0", "seen 644 0:0"}, b.list("mounts", "/out"))
	assert.Equal(t, "own\ncached\nbound bound tool\n", b.sh("mounts", `test ! -e /run/secrets -a ! -e /t -a ! -e /home/.godel-build -a -z "$NPM_TOKEN_FILE"; cat file seen`))
}

func stepsAreCached(t *testing.T, b builder) {
	b.write(imagetest.Layer{"input": {Content: "1"}, "other": {}})
	b.dockerfile("FROM @/base\nRUN echo ran-$((1))\nCOPY input /\nRUN echo ran-$((2))\n")
	check := func(version string, ran int, flags ...string) {
		t.Helper()
		built := b.build("cached", flags...)
		assert.Equal(t, "cached:"+version+"\n", built.stdout)
		assert.Equal(t, ran, strings.Count(built.stderr, "\nran-"), built.stderr)
	}
	check("1", 2, "--memory", "300Mi")
	b.write(imagetest.Layer{"input": {Content: "1"}, "other": {Content: "changed"}})
	check("1", 0, "--memory", "300Mi")
	b.write(imagetest.Layer{"input": {Content: "2"}})
	check("2", 1)
	assert.Equal(t, "2", b.sh("cached", "cat /input"))
	assert.Zero(t, parse[api.Template](t, b.godel("template", "get", "cached", "--json")).Memory, "a step passes on no limits")
	check("3", 2, "--rebuild")

	assert.NotContains(t, b.godel("template", "ls")+b.godel("snapshot", "ls"), "step-")
	remove := []string{"template", "rm"}
	for _, step := range parse[[]api.Template](t, b.godel("template", "ls", "--cache", "--json")) {
		assert.False(t, step.ExpiresAt.IsZero())
		remove = append(remove, step.Ref())
	}
	b.godel(remove...)
	check("3", 0)
	assert.Equal(t, "2", b.sh("cached", "cat /input"))
}

func callersShareSteps(t *testing.T, b builder) {
	b.write(imagetest.Layer{"shared": {Content: "shared"}})
	b.dockerfile("FROM @/base\nCOPY shared /\nRUN echo in $GODEL_SANDBOX_ID; until [ -e /tmp/go ]; do sleep 0.02; done\n")
	jobOf := func(caller *process, nth int) (id string) {
		caller.until("the step runs", func() bool { return strings.Count(caller.stderr.String(), "\nin sb-") > nth })
		return strings.Fields(strings.Split(caller.stderr.String(), "\nin ")[nth+1])[0]
	}
	first := b.startBuild("shared")
	abandoned := jobOf(first, 0)
	others := []*process{b.startBuild("shared"), b.startBuild("shared")}
	assert.Equal(t, []string{abandoned, abandoned}, []string{jobOf(others[0], 0), jobOf(others[1], 0)})

	first.signal(os.Interrupt)
	assert.NotZero(t, first.wait().code)
	taken := jobOf(others[0], 1)
	assert.Equal(t, taken, jobOf(others[1], 1))
	// The step may end before this command's answer has come.
	b.try("exec", taken, "--workdir", "/", "--", "touch", "/tmp/go")
	assert.Equal(t, []string{"shared:1\n", "shared:1\n"}, []string{others[0].succeed(), others[1].succeed()})
}

func failuresHaveTheirLine(_ *testing.T, b builder) {
	b.write(imagetest.Layer{"a": {}, "b": {}})
	for text, cause := range map[string]string{
		"RUN exit 7":                     "Dockerfile:2: this step exited with 7",
		"USER ghost":                     `Dockerfile:2: the image's /etc/passwd has no user "ghost"`,
		"COPY --from=@/base /nothing /":  `Dockerfile:2: there is no "nothing" to copy`,
		"COPY a b /file":                 "both a and b would become /file",
		"FROM @/missing":                 "Dockerfile:2: image: " + b.registry.Address,
		"FROM --platform=s390x @/base":   "Dockerfile:2: --platform=s390x is not supported",
		"RUN ln -s /bin /workspace":      "/workspace is a folder of every sandbox",
		"RUN exit 7\nRUN --device=gpu x": "Dockerfile:3: RUN --device is not supported",
	} {
		b.dockerfile("FROM @/base\n" + text)
		b.fails(1, cause, "template", "build", "failing", "--dockerfile", "Dockerfile")
	}
	b.fails(1, "there is no template", "template", "get", "failing")
}

func buildsReachWhatTheyAreAllowed(t *testing.T, b builder) {
	hosttest.RequireProgram(t, "curl", "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "fetched") }))
	defer server.Close()
	host := strings.Replace(server.Listener.Addr().String(), "127.0.0.1", "localhost", 1)
	add := func(content string) {
		b.dockerfile(fmt.Sprintf("FROM @/base\nADD --checksum=sha256:%x http://%s/file.txt /out/\n", sha256.Sum256([]byte(content)), host))
	}
	add("fetched")
	b.fails(1, "Dockerfile:2: ", "template", "build", "fetching", "--dockerfile", "Dockerfile")
	b.build("fetching", "--setup-allow", host)
	assert.Equal(t, "600 fetched", b.sh("fetching", "printf '%s ' $(stat -c %a /out/file.txt); cat /out/file.txt"))
	assert.Empty(t, parse[api.Template](t, b.godel("template", "get", "fetching", "--json")).Allow)
	add("something else")
	b.fails(1, "and not the --checksum", "template", "build", "fetching", "--dockerfile", "Dockerfile", "--setup-allow", host)
}

func devcontainerIsBuilt(t *testing.T, b builder) {
	b.stack = b.in(gittest.New(t).Dir).with("FROM_HERE=mine")
	b.write(imagetest.Layer{"copied": {Content: "copied"}, ".devcontainer/Dockerfile": {Content: "FROM @/base\nARG WORD\nCOPY copie? /$WORD\n"}})
	const file = `{
	// Comments and trailing commas are allowed.
	"build": {"dockerfile": "Dockerfile", "context": %q, "args": {"WORD": "word"}},
	"containerEnv": {"ONE": "${containerWorkspaceFolder}", "TWO": "${localEnv:FROM_HERE}"},
	"remoteEnv": {"PATH": "${containerEnv:PATH}:/extra", "PLACE": null},
	"remoteUser": "app",
	"initializeCommand": "touch on-the-host", "customizations": {"godel": {"ignore": ["initializeCommand"]}},
	"onCreateCommand": ["sh", "-c", "id -u > ~/order"],
	"postCreateCommand": {"first": "false; cat copied >> ~/order"},
}`
	b.write(imagetest.Layer{".devcontainer/devcontainer.json": {Content: fmt.Sprintf(file, "../..")}})
	b.fails(1, "is outside "+b.dir, "template", "build", "dev", "--devcontainer")
	b.write(imagetest.Layer{".devcontainer/devcontainer.json": {Content: fmt.Sprintf(file, "..")}})
	built := b.try("template", "build", "dev", "--devcontainer")
	require.Zero(t, built.code, built.stderr)
	assert.Contains(t, built.stderr, "your variable FROM_HERE")
	assert.NoFileExists(t, b.dir+"/on-the-host")
	assert.Equal(t, "copied /workspace mine /bin:/extra 1234 copied\n", b.sh("dev", "echo $(cat /word) $ONE $TWO $PATH $PLACE $(cat ~/order)"))
}

func featuresAreInstalled(t *testing.T, b builder) {
	install := func(name string) imagetest.File {
		return imagetest.File{Content: "#!/bin/sh\necho " + name + " $(id -u) $VERSION $WITH_DOCS $_REMOTE_USER $_REMOTE_USER_HOME $TOOLS >> /installed\n"}
	}
	publish := func(name, about string) {
		files := imagetest.Layer{"install.sh": install(name), "devcontainer-feature.json": {Content: strings.ReplaceAll(about, "@/", b.registry.Address+"/")}}
		artifact, err := mutate.AppendLayers(mutate.ConfigMediaType(empty.Image, "application/vnd.devcontainers"),
			static.NewLayer(files.Tar(t), "application/vnd.devcontainers.layer.v1+tar"))
		require.NoError(t, err)
		b.registry.Push(name+":1", artifact)
	}
	publish("needed", `{"options": {"version": {"default": "unused"}}}`)
	publish("tool", `{"options": {"version": {"default": "1"}, "with-docs": {"default": true}}, "dependsOn": {"@/needed:1": {"version": 3}},
		"containerEnv": {"TOOLS": "/tools", "PATH": "${TOOLS}:${PATH}"}}`)
	labelled, err := mutate.Config(imagetest.New(t, imagetest.Config{}, imagetest.Base(t)), v1.Config{
		Env: []string{"PATH=/bin"}, Labels: map[string]string{"devcontainer.metadata": `[{"id": "other"}, {"remoteUser": "app"}]`},
	})
	require.NoError(t, err)
	b.registry.Push("labelled", labelled)
	b.write(imagetest.Layer{
		".devcontainer/devcontainer.json":               {Content: `{"image": "@/labelled", "features": {"./local": {}, "@/tool:1": "2"}}`},
		".devcontainer/local/devcontainer-feature.json": {Content: `{"installsAfter": ["@/tool", "@/absent"]}`},
		".devcontainer/local/install.sh":                install("local"),
	})
	b.godel("template", "build", "features", "--devcontainer")
	assert.Equal(t, "needed 0 3 app /home/app\ntool 0 2 true app /home/app /tools\nlocal 0 app /home/app /tools\n1234 /tools:/bin\n",
		b.sh("features", "cat /installed; echo $(id -u) $PATH $VERSION $(ls -A /tmp)"))
}

func projectRunsItsOwnCode(t *testing.T, b builder) {
	repo := gittest.New(t)
	b.stack = b.in(repo.Dir)
	repo.Commit(".gitignore", ".env\n", "src/code", "first\n", "src/old", "", "godel.yaml", "dockerfile: Dockerfile\n")
	repo.Write(".env", "KEY=private\n")
	b.dockerfile("FROM @/base\nCOPY .env /\n")
	b.fails(api.ExitGodelFailed, `Dockerfile:2: git ignores ".env"`, "run", "--", "true")

	for _, folder := range []string{"/workspace", "/app"} {
		b.dockerfile("FROM @/base\nWORKDIR " + folder + `
COPY . .
RUN test ! -e .env -a ! -e .git && mkdir deps && echo installed > deps/library && ln -s $PWD/src/code /editable
USER app
`)
		assert.Equal(t, "first\ninstalled\n", b.godel("run", "--memory", "300Mi", "--", "cat", "/editable", "deps/library"))
	}
	repo.Remove("src/old")
	repo.Commit("src/code", "second\n")
	later := b.try("run", "--", "sh", "-ec", "test ! -e src/old; touch deps/new; cat /editable deps/library; ls -A /tmp")
	assert.Equal(t, "second\ninstalled\n", later.stdout, later.stderr)
	assert.NotContains(t, later.stderr, "building")
	assert.Zero(t, b.environments(repo)[0].Memory, "one command's limits are not the environment's")
}
