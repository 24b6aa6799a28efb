package dockerfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"godel.dev/godel/pkg/api"
)

// instruction is a line of a Dockerfile, with its variables not yet replaced. BuildKit's own types for these
// would add to the start of every godel command.
type instruction struct {
	position
	keyword, text string
	// flags has each one's values, and "true" for one that was given none.
	flags map[string][]string
	args  []string
	// isJSON says that args were written as a JSON list.
	isJSON   bool
	heredocs []parser.Heredoc
}

// flag returns the last value of one.
func (in *instruction) flag(name string) string {
	if values := in.flags[name]; len(values) > 0 {
		return values[len(values)-1]
	}
	return ""
}

// grammar has the least number of arguments of each instruction, and its flags. One that ends in "=" needs a value.
var grammar = map[string]struct {
	least int
	flags []string
}{
	"FROM": {1, []string{"platform="}},
	"RUN":  {1, []string{"mount=", "network=", "security="}},
	"COPY": {2, []string{"from=", "chown=", "chmod=", "link", "parents", "exclude="}},
	"ADD":  {2, []string{"chown=", "chmod=", "link", "exclude=", "checksum=", "unpack", "keep-git-dir"}},
	"ARG":  {least: 1}, "ENV": {least: 1}, "USER": {least: 1}, "WORKDIR": {least: 1}, "SHELL": {least: 1}, "ONBUILD": {},
	// These say how a container runs or what it is, and a sandbox has no use for them.
	"CMD": {}, "ENTRYPOINT": {}, "EXPOSE": {}, "LABEL": {}, "MAINTAINER": {}, "STOPSIGNAL": {}, "VOLUME": {},
	"HEALTHCHECK": {0, []string{"interval=", "timeout=", "start-period=", "start-interval=", "retries="}},
}

var (
	stageName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9_.-]*$`) })
	ownSyntax = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(^|/)docker/dockerfile(-upstream)?($|[:@])`) })
)

func (p *Plan) parse(text string) error {
	if syntax, _, at, found := parser.DetectSyntax([]byte(text)); found && !ownSyntax().MatchString(syntax) {
		return position{p.file, firstLine(at)}.errorf("the syntax %.80q is not supported, only docker/dockerfile", syntax)
	}
	parsed, err := parser.Parse(strings.NewReader(text))
	if located, ok := errors.AsType[*parser.LocationError](err); ok {
		return position{p.file, firstLine(slices.Concat(located.Locations...))}.errorf("%v", err)
	} else if err != nil {
		return api.Errorf(api.CodeInvalid, "%s: %v", p.file, err)
	}
	p.escape = parsed.EscapeToken
	for _, node := range parsed.AST.Children {
		in := &instruction{
			position: position{p.file, node.StartLine}, keyword: strings.ToUpper(node.Value), text: node.Original,
			isJSON: node.Attributes["json"], heredocs: node.Heredocs, flags: map[string][]string{},
		}
		for arg := node.Next; arg != nil; arg = arg.Next {
			in.args = append(in.args, arg.Value)
		}
		if err := in.check(node.Flags); err != nil {
			return err
		}
		if err := p.add(in); err != nil {
			return err
		}
	}
	if len(p.stages) == 0 {
		return position{p.file, parsed.AST.EndLine}.errorf("there is no FROM")
	}
	return nil
}

func firstLine(ranges []parser.Range) int {
	if len(ranges) == 0 {
		return 1
	}
	return max(ranges[0].Start.Line, 1)
}

func (in *instruction) check(flags []string) error {
	rule, known := grammar[in.keyword]
	switch {
	case !known:
		return in.errorf("%.40q is not an instruction of a Dockerfile", in.keyword)
	case rule.least > 0 && (!utf8.ValidString(in.text) || strings.Contains(in.text, "\x00")):
		return in.errorf("this line is not UTF-8 text; save the file as UTF-8")
	case len(in.args) < rule.least && rule.least == 2:
		return in.errorf("%s needs a source and a destination", in.keyword)
	case len(in.args) < rule.least:
		return in.errorf("%s needs an argument", in.keyword)
	case in.keyword == "SHELL" && !in.isJSON:
		return in.errorf(`SHELL takes a JSON list, such as ["/bin/bash", "-c"]`)
	}
	for _, flag := range flags {
		name, value, hasValue := strings.Cut(strings.TrimPrefix(flag, "--"), "=")
		isSwitch := slices.Contains(rule.flags, name)
		switch {
		case isSwitch && !hasValue:
			value = "true"
		case isSwitch:
			if value = strings.ToLower(value); value != "true" && value != "false" {
				return in.errorf("--%s is true or false, and not %.40q", name, value)
			}
		case !slices.Contains(rule.flags, name+"="):
			return in.errorf("%s --%.40s is not supported%s", in.keyword, name, listFlags(rule.flags))
		case !hasValue:
			return in.errorf("write --%s=VALUE", name)
		}
		in.flags[name] = append(in.flags[name], value)
	}
	return nil
}

func listFlags(flags []string) string {
	if len(flags) == 0 {
		return ""
	}
	return "; it takes --" + strings.ReplaceAll(strings.Join(flags, ", --"), "=", "")
}

func (p *Plan) add(in *instruction) error {
	switch {
	case in.keyword == "FROM":
		next := &stage{from: in}
		if len(in.args) == 3 && strings.EqualFold(in.args[1], "as") && stageName().MatchString(in.args[2]) {
			next.name = in.args[2]
		} else if len(in.args) != 1 {
			return in.errorf("write FROM IMAGE or FROM IMAGE AS NAME, where the name starts with a letter")
		}
		if other := p.findStage(next.name, nil); next.name != "" && other != nil {
			return in.errorf("line %d has a stage named %s already", other.from.line, next.name)
		}
		p.stages = append(p.stages, next)
	case len(p.stages) > 0:
		last := p.stages[len(p.stages)-1]
		last.body = append(last.body, in)
	case in.keyword == "ARG":
		p.globals = append(p.globals, in)
	default:
		return in.errorf("only ARG can come before the first FROM")
	}
	return nil
}

// summary is the instruction as one short line that is safe for a terminal.
func (in *instruction) summary() string {
	const width = 100
	text := in.text
	if in.keyword == "RUN" && len(in.heredocs) > 0 {
		text += " " + in.heredocs[0].Content
	}
	if text = oneLine(text); len([]rune(text)) > width {
		return fmt.Sprintf("%.*s…", width-1, text)
	}
	return text
}
