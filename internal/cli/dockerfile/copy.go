package dockerfile

import (
	"net/url"
	"path"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/buildkit/frontend/dockerfile/shell"
	"github.com/moby/patternmatcher"

	"godel.dev/godel/internal/workspace/buildstep"
)

// source is a here-document, a download, or files from somewhere.
type source struct {
	document *document
	// checksum is the download's SHA-256 in hex, or "".
	url, checksum string

	// The files are in one of from and context.
	from      origin
	context   *buildContext
	selection buildstep.Selection
	exclude   []string

	// unpack puts an archive's contents in its place.
	unpack bool
}

type document struct{ name, content string }

func (s *scope) copy() *step {
	in := s.at
	last := in.args[len(in.args)-1]
	if parser.MustParseHeredoc(last) != nil {
		s.failf("the destination cannot be a here-document")
	}
	last = s.expand(last)
	spec := &buildstep.Copy{Destination: s.absolute(last), Owner: s.expand(in.flag("chown")), Mode: s.expand(in.flag("chmod"))}
	if last == "" || strings.HasSuffix(last, "/") || path.Base(last) == "." {
		spec.Destination += "/"
	}
	if _, valid := buildstep.ChangeMode(spec.Mode, 0, false); spec.Mode != "" && !valid && !isUnknown(spec.Mode) {
		s.failf("--chmod=%.40s is neither like 755 nor like u+x,go=rX", spec.Mode)
	}
	sources := s.sources(in.args[:len(in.args)-1])
	if in.flag("checksum") != "" && (len(sources) != 1 || sources[0].url == "") {
		s.failf("--checksum is for one URL")
	}
	s.noteCode(spec.Destination, sources)
	return &step{spec: buildstep.Step{Copy: spec}, inputs: [][]source{sources}}
}

func (s *scope) sources(words []string) (sources []source) {
	in := s.at
	files := source{context: s.plan.context, unpack: in.keyword == "ADD" && in.flag("unpack") != "false"}
	if len(in.flags["from"]) > 0 {
		files.context, files.from = nil, s.locate(s.expand(in.flag("from")), s.stage, true)
	}
	for _, pattern := range in.flags["exclude"] {
		files.exclude = append(files.exclude, s.expand(pattern))
	}
	if _, err := patternmatcher.New(files.exclude); err != nil {
		s.failf("--exclude: %v", err)
	}
	files.selection = buildstep.Selection{Parents: in.flag("parents") == "true", NoHardLinks: len(files.exclude) > 0 || files.context != nil}
	heredocs := in.heredocs
	for _, word := range words {
		if len(heredocs) > 0 && parser.MustParseHeredoc(word) != nil {
			sources, heredocs = append(sources, s.document(heredocs[0])), heredocs[1:]
			continue
		}
		switch word = s.expand(word); {
		case isURL(word):
			sources = append(sources, s.download(word))
		case len(sources) > 0 && sources[len(sources)-1].selection.Patterns != nil:
			previous := &sources[len(sources)-1].selection
			previous.Patterns = append(previous.Patterns, word)
		default:
			files.selection.Patterns = []string{word}
			sources = append(sources, files)
		}
	}
	return sources
}

func (s *scope) document(heredoc parser.Heredoc) source {
	content := contentOf(heredoc)
	if heredoc.Expand {
		lexer := shell.NewLex('\\')
		lexer.SkipProcessQuotes = true
		var err error
		if content, _, err = lexer.ProcessWord(content, s.vars); err != nil {
			s.failf("%v", err)
		}
	}
	return source{document: &document{path.Base(heredoc.Name), content}}
}

func isURL(word string) bool { return strings.Contains(word, "://") || strings.HasPrefix(word, "git@") }

func (s *scope) download(address string) source {
	parsed, err := url.Parse(address)
	switch {
	case s.at.keyword == "COPY":
		s.failf("COPY takes no URL; use ADD")
	case isUnknown(address):
	case err != nil || (parsed.Scheme != "http" && parsed.Scheme != "https") || strings.HasSuffix(parsed.Path, ".git"):
		s.failf("ADD takes only the http or https URL of a file; fetch a repository with RUN git clone")
	}
	given := s.expand(s.at.flag("checksum"))
	checksum, isSHA256 := strings.CutPrefix(strings.ToLower(given), "sha256:")
	if given != "" && !isUnknown(given) && (!isSHA256 || len(checksum) != 64) {
		s.failf("write --checksum=sha256: and 64 hex digits")
	}
	return source{url: address, checksum: checksum, unpack: s.at.flag("unpack") == "true"}
}
