package configfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// parse returns each document's tree. JSON has a parser of its own, since YAML's refuses some of
// its tabs and escapes, and would take some of its mistakes for something else.
func parse(name, text string) ([]*yaml.Node, error) {
	start := strings.TrimSpace(text)
	switch {
	case strings.HasPrefix(start, "```"):
		return nil, faultf(lineAt(text, strings.Index(text, "```")), "this is a Markdown fence; remove it and the one at the end")
	case strings.EqualFold(filepath.Ext(name), ".json"):
		return parseJSON(text)
	case strings.HasPrefix(start, "{"):
		if documents, err := parseJSON(text); err == nil {
			return documents, nil
		}
	}
	return parseYAML(text)
}

func parseYAML(text string) (documents []*yaml.Node, err error) {
	for parser := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := parser.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, yamlFault(text, err)
		}
		documents = append(documents, document.Content...)
	}
}

// yamlFault finds the line of a syntax error. The parser names none for some, and for others the
// start of the block around it, so this is the first line from there on with which the text fails so.
func yamlFault(text string, err error) error {
	named, problem := splitYAMLError(err)
	lines := strings.SplitAfter(text, "\n")
	line, end := min(named, len(lines)), len(lines)
	for line < end {
		middle := (line + end) / 2
		if yamlProblem(strings.Join(lines[:middle], "")) == problem {
			end = middle
		} else {
			line = middle + 1
		}
	}
	written := lines[line-1]
	if indent := written[:len(written)-len(strings.TrimLeft(written, " \t"))]; strings.Contains(indent, "\t") {
		problem = "this line is indented with a tab; YAML needs spaces"
	}
	return faultf(line, "%s", problem)
}

func yamlProblem(text string) string {
	for parser := yaml.NewDecoder(strings.NewReader(text)); ; {
		if err := parser.Decode(new(yaml.Node)); err != nil {
			_, problem := splitYAMLError(err)
			return problem
		}
	}
}

func splitYAMLError(err error) (line int, problem string) {
	problem = strings.TrimPrefix(err.Error(), "yaml: ")
	if _, err := fmt.Sscanf(problem, "line %d:", &line); err == nil {
		_, problem, _ = strings.Cut(problem, ": ")
	}
	return max(line, 1), problem
}

func parseJSON(text string) (documents []*yaml.Node, err error) {
	// Only a whole value's syntax error has its offset in the file. This also bounds the depth.
	for checker := json.NewDecoder(strings.NewReader(text)); ; {
		if err := checker.Decode(new(json.RawMessage)); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, jsonFault(text, err)
		}
	}
	parser := jsonParser{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	parser.UseNumber()
	for parser.More() {
		documents = append(documents, parser.node())
	}
	return documents, nil
}

func jsonFault(text string, err error) error {
	syntax, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return faultf(lineAt(text, len(strings.TrimRight(text, " \t\n"))), "the JSON ends before all its brackets and quotes are closed")
	}
	at := min(max(int(syntax.Offset)-1, 0), len(text)-1)
	before, problem := strings.TrimRight(text[:at], " \t\n"), err.Error()
	switch afterComma := strings.HasSuffix(before, ","); {
	case afterComma && isDigit(text[at]) && isDigit(before[max(len(before)-2, 0)]):
		problem = "this number " + ambiguousComma
	case afterComma && (text[at] == '}' || text[at] == ']'):
		at, problem = len(before), "JSON allows no comma after the last item"
	case text[at] == '/' || text[at] == '#':
		problem = "JSON has no comments; YAML has"
	}
	return faultf(lineAt(text, at), "%s", problem)
}

func isDigit(character byte) bool { return '0' <= character && character <= '9' }

// jsonParser makes trees of JSON that is known to be valid.
type jsonParser struct {
	*json.Decoder
	text          string
	line, counted int
}

func (p *jsonParser) node() *yaml.Node {
	token, _ := p.Token()
	end := int(p.InputOffset())
	p.line, p.counted = p.line+strings.Count(p.text[p.counted:end], "\n"), end
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		if node.Kind = yaml.SequenceNode; token == '{' {
			node.Kind = yaml.MappingNode
		}
		for p.More() {
			node.Content = append(node.Content, p.node())
		}
		_, _ = p.Token()
	case string:
		node.Tag, node.Value = "!!str", token
	case json.Number:
		node.Tag, node.Value = "!!float", token.String()
	case bool:
		node.Tag, node.Value = "!!bool", strconv.FormatBool(token)
	default:
		node.Tag = "!!null"
	}
	return node
}
