package dockerfile

import (
	"cmp"
	"encoding/csv"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"godel.dev/godel/internal/workspace/buildstep"
	"godel.dev/godel/pkg/api"
)

// scriptPath is where a here-document that names its interpreter lies while it runs.
const scriptPath = "/tmp/.godel-script"

func (s *scope) run() *step {
	in := s.at
	next := &step{offline: in.flag("network") == "none"}
	run := &buildstep.Run{Argv: in.args, Env: s.runEnv(), User: s.config.User, Workdir: s.workdir()}
	next.spec.Run = run
	if network := in.flag("network"); network != "" && network != "default" && network != "none" {
		s.failf("RUN --network=%.40s is not supported; --setup-allow says what a build can reach", network)
	}
	if security := in.flag("security"); security != "" && security != "sandbox" {
		s.failf("RUN --security=%.40s is not supported", security)
	}
	for _, setting := range in.flags["mount"] {
		s.mount(next, setting)
	}
	if in.isJSON {
		return next
	}
	command := in.args[0]
	if len(in.heredocs) == 1 && parser.MustParseHeredoc(command) != nil {
		if command = contentOf(in.heredocs[0]); strings.HasPrefix(command, "#!") {
			next.addMount(buildstep.Mount{Target: scriptPath, Mode: 0o755}, &source{document: &document{"script", command}})
			command = scriptPath
		}
	} else {
		for _, heredoc := range in.heredocs {
			command += "\n" + heredoc.Content + heredoc.Name
		}
	}
	run.Argv = append(slices.Clone(s.config.Shell), command)
	return next
}

func contentOf(heredoc parser.Heredoc) string {
	if heredoc.Chomp {
		return parser.ChompHeredocContent(heredoc.Content)
	}
	return heredoc.Content
}

func (s *step) addMount(mount buildstep.Mount, files *source) {
	if mount.Input = files != nil; mount.Input {
		s.inputs = append(s.inputs, []source{*files})
	}
	s.spec.Run.Mounts = append(s.spec.Run.Mounts, mount)
}

// mountKeys has each option of RUN --mount under each of its names. Those for "" change nothing here.
var mountKeys = map[string]string{
	"type": "type", "target": "target", "dst": "target", "destination": "target", "source": "source", "src": "source",
	"from": "from", "id": "id", "uid": "uid", "gid": "gid", "mode": "mode", "env": "env", "required": "required",
	"ro": "", "readonly": "", "rw": "", "readwrite": "", "sharing": "", "size": "",
}

// mountOptions returns them as they are written, and any key that it does not know.
func mountOptions(setting string) (options map[string]string, bad string) {
	fields, err := csv.NewReader(strings.NewReader(setting)).Read()
	if err != nil {
		return nil, cmp.Or(setting, "=")
	}
	options = map[string]string{}
	for _, field := range fields {
		key, value, hasValue := strings.Cut(field, "=")
		name, known := mountKeys[strings.ToLower(key)]
		if !known {
			return nil, cmp.Or(key, ",")
		}
		if options[name] = value; !hasValue {
			options[name] = "true"
		}
	}
	return options, ""
}

func (s *scope) mount(next *step, setting string) {
	options, bad := mountOptions(setting)
	if bad != "" {
		s.failf("--mount has no option %.80q", bad)
		return
	}
	cache := cacheID(options)
	for key, value := range options {
		options[key] = s.expand(value)
	}
	kind := cmp.Or(strings.ToLower(options["type"]), "bind")
	mount := buildstep.Mount{UID: int(s.number(options, "uid", 10)), GID: int(s.number(options, "gid", 10)), Mode: s.number(options, "mode", 8) & 0o7777}
	if options["target"] != "" {
		mount.Target = s.absolute(options["target"])
	}
	var files *source
	if options["from"] != "" || kind == "bind" {
		files = &source{context: s.plan.context, selection: buildstep.Selection{Patterns: []string{cmp.Or(options["source"], "/")}, Literal: true}}
	}
	if options["from"] != "" {
		files.context, files.from = nil, s.locate(options["from"], s.stage, true)
	}
	if files != nil {
		files.selection.NoHardLinks = files.context != nil
	}
	switch {
	case kind == "secret":
		s.mountSecret(next, mount, options)
	case kind != "bind" && kind != "cache" && kind != "tmpfs":
		s.failf("--mount=type=%.40s is not supported, only bind, cache, tmpfs and secret", kind)
	case mount.Target == "" || mount.Target == "/":
		s.failf("--mount needs a target other than /")
	case kind == "bind":
		next.addMount(mount, files)
	case kind == "tmpfs":
		mount.Mode = 0o1777
		next.addMount(mount, nil)
	default:
		mount.Mode, mount.Cache, mount.Keep = cmp.Or(mount.Mode, 0o755), hashOf(cmp.Or(options["id"], mount.Target)), s.isMountedLater(cache)
		next.addMount(mount, files)
	}
}

func (s *scope) number(options map[string]string, key string, base int) uint32 {
	number, err := strconv.ParseUint(cmp.Or(options[key], "0"), base, 31)
	if err != nil && !isUnknown(options[key]) {
		s.failf("the %s of --mount is %.40q, and not a number", key, options[key])
	}
	return uint32(number)
}

func cacheID(options map[string]string) string {
	if !strings.EqualFold(options["type"], "cache") {
		return ""
	}
	return cmp.Or(options["id"], path.Clean(options["target"]))
}

// isMountedLater reports whether a later RUN may want what this one leaves in a cache.
func (s *scope) isMountedLater(cache string) bool {
	for _, stage := range s.plan.stages {
		if stage != s.stage && !s.plan.buildsOnStage(stage) {
			continue
		}
		for _, in := range stage.body {
			if in.line > s.at.line && slices.ContainsFunc(in.flags["mount"], func(setting string) bool {
				options, _ := mountOptions(setting)
				return cacheID(options) == cache
			}) {
				return true
			}
		}
	}
	return false
}

func (p *Plan) buildsOnStage(stage *stage) bool {
	base, _, _ := p.lexer().ProcessWord(stage.from.args[0], p.globalArgs)
	return p.findStage(base, stage) != nil
}

// secretMount is a mount for which the build may have no secret.
type secretMount struct {
	buildstep.Mount
	id       string
	required bool
}

func (s *scope) mountSecret(next *step, mount buildstep.Mount, options map[string]string) {
	id := cmp.Or(options["id"], options["source"], strings.TrimPrefix(path.Base("/"+mount.Target), "/"))
	if id == "" {
		s.failf("--mount=type=secret needs an id")
	}
	if mount.Variable = options["env"]; mount.Target == "" && mount.Variable == "" {
		mount.Target = path.Join("/run/secrets", path.Base(id))
	}
	mount.Mode = cmp.Or(mount.Mode, 0o400)
	required, _ := strconv.ParseBool(options["required"])
	next.secrets = append(next.secrets, secretMount{mount, id, required})
}

// secretMounts returns those that the build has a secret for. The id npm-token finds NPM_TOKEN.
func (s *step) secretMounts(given []string) (mounts []buildstep.Mount, err error) {
	plain := strings.NewReplacer("-", "_", ".", "_").Replace
	for _, wanted := range s.secrets {
		for _, entry := range given {
			if name, _ := api.SplitSecret(entry); name == wanted.id || (wanted.Secret == "" && strings.EqualFold(plain(name), plain(wanted.id))) {
				wanted.Secret = name
			}
		}
		if wanted.Secret != "" {
			mounts = append(mounts, wanted.Mount)
		} else if wanted.required && !isUnknown(wanted.id) {
			return nil, s.at.errorf("this needs the secret %.80s; store it with `godel secret set`, and add --setup-secret %[1]s", strings.ToUpper(plain(wanted.id)))
		}
	}
	return mounts, nil
}
