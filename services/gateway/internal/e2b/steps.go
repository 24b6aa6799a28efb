package e2b

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
)

// baseImage is how clients name the template "base" in a build.
const baseImage = "e2bdev/base"

// stage is where a build has its uploads.
const stage = "/tmp/.e2b-files"

func stagedArchive(hash string) string { return stage + "/" + hash + ".tar" }

// script turns a build's steps into the commands of a recipe.
type script struct {
	templateDefaults
	setup, uploads []string
	// exports set the variables so far, which as on E2B only the build and its start command have.
	exports string
	// values has what they are set to, under names from nameOf. Unlike commands, a recipe's variables are in no fact.
	values map[string]string
	nameOf func(value string) string
}

func quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// expandable is quote for a value that may refer to variables, but runs no command.
var expandable = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "`", "\\`", "$(", `\$(`)

func (s *script) translate(build *e2bwire.Build) error {
	// An image's own folder, unlike a link to the home, is where programs find themselves.
	s.setup = []string{"mkdir -p /home/user"}
	for index, step := range build.Steps {
		if err := s.add(step); err != nil {
			return api.Invalidf(fmt.Sprintf("steps[%d]", index), "%v", err)
		}
	}
	if len(s.uploads) > 0 {
		s.setup = slices.Concat([]string{"read -r _ || : 'until the files are here'"}, s.setup, []string{"chmod -R u+rwX " + stage + "; rm -r " + stage})
	}
	if build.StartCmd != "" {
		s.Start = s.inShell(build.StartCmd)
	}
	if build.StartCmd+build.ReadyCmd != "" {
		s.Ready = s.inShell(cmp.Or(build.ReadyCmd, "true"))
	}
	return nil
}

func (s *script) add(step e2bwire.Step) error {
	least, known := map[string]int{"RUN": 1, "USER": 1, "WORKDIR": 1, "ENV": 2, "COPY": 2}[step.Type]
	switch args := step.Args; {
	case !known:
		return fmt.Errorf("%.40q is none of RUN, COPY, ENV, WORKDIR and USER", step.Type)
	case len(args) < least || (step.Type == "ENV" && len(args)%2 != 0):
		return fmt.Errorf("%s has too few arguments", step.Type)
	case step.Type == "RUN":
		s.setup = append(s.setup, s.inShell(args[0]))
	case step.Type == "USER":
		s.User = args[0]
	case step.Type == "WORKDIR":
		s.Workdir = s.resolve(args[0])
		s.setup = append(s.setup, "mkdir -p "+quote(s.Workdir))
	case step.Type == "ENV":
		for pair := range slices.Chunk(args, 2) {
			name := s.nameOf(pair[1])
			s.values[name] = expandable.Replace(pair[1])
			s.exports += fmt.Sprintf(`eval %s"$%s"'"'; `, quote("export "+quote(pair[0])+`="`), name)
		}
	default:
		return s.addCopy(step)
	}
	return nil
}

func (s *script) resolve(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(cmp.Or(s.Workdir, homeOf(defaultUser)), name)
}

// inShell is a command as E2B runs it: by bash, where there is one.
func (s *script) inShell(command string) string {
	return fmt.Sprintf(`%scd %s; exec "$(command -v bash || echo sh)" -c %s`, s.exports, quote(s.resolve(".")), quote(command))
}

// copyScript follows Docker: a folder's contents are copied, and a file goes into a folder or becomes
// the path. Its arguments are the archive, the source in it, the destination and the mode.
const copyScript = `d=$(mktemp -d "$1.XXXXXX"); tar -xof "$1" -C "$d"; from="$d/$2"; ` +
	`if [ -n "$4" ]; then chmod -R "$4" "$from"; fi; ` +
	`if [ -d "$from" ]; then mkdir -p "$3"; for f in "$from"/* "$from"/.[!.]* "$from"/..?*; do if [ -e "$f" ] || [ -L "$f" ]; then cp -a "$f" "$3/"; fi; done; ` +
	`else mkdir -p "${3%/*}/"; cp -a "$from" "$3"; fi`

func (s *script) addCopy(step e2bwire.Step) error {
	if err := checkHash(step.FilesHash); err != nil {
		return err
	}
	args := slices.Concat(step.Args, []string{"", ""})
	source, destination, mode := path.Clean(args[0]), s.resolve(args[1]), args[3]
	// The archive has only what a pattern matched.
	for strings.ContainsAny(source, "*?[{") {
		source = path.Dir(source)
	}
	if strings.HasSuffix(args[1], "/") {
		destination += "/"
	}
	if !slices.Contains(s.uploads, step.FilesHash) {
		s.uploads = append(s.uploads, step.FilesHash)
	}
	s.setup = append(s.setup, fmt.Sprintf("set -- %s %s %s %s; %s", stagedArchive(step.FilesHash), quote(source), quote(destination), quote(mode), copyScript))
	return nil
}
