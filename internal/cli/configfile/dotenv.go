package configfile

import (
	"fmt"
	"io"
	"strings"

	"godel.dev/godel/pkg/api"
)

// ReadEnv adds the variables of a .env file to env, or returns an error that starts with NAME:LINE.
// A value may refer to what env has by then, but never to this process's variables, since the file may
// be a stranger's. No error quotes a value.
func ReadEnv(name string, from io.Reader, env map[string]string) error {
	content, err := io.ReadAll(io.LimitReader(from, int64(maxSize)+1))
	if err != nil {
		return err
	}
	if api.Size(len(content)) > maxSize {
		return fmt.Errorf("%s is larger than %s", name, maxSize)
	}
	text, err := decodeText(content)
	for file := (envFile{text: text, rest: text, env: env}); err == nil && file.rest != ""; {
		err = file.readLine()
	}
	if err != nil {
		return fmt.Errorf("%s:%w", name, err)
	}
	return nil
}

const blanks = " \t"

// envFile is a .env file, of which rest is unread.
type envFile struct {
	text, rest string
	env        map[string]string
	// size is that of the values so far. References can make a small file huge.
	size int
}

func (f *envFile) readLine() error {
	start := len(f.text) - len(f.rest)
	line, next, _ := strings.Cut(f.rest, "\n")
	if trimmed := strings.TrimLeft(line, blanks); trimmed == "" || trimmed[0] == '#' {
		f.rest = next
		return nil
	}
	before, _, assigns := strings.Cut(line, "=")
	words := strings.Fields(before)
	if len(words) == 2 && words[0] == "export" {
		if words = words[1:]; !assigns && f.has(words[0]) {
			f.rest = next
			return nil
		}
	}
	if !assigns || len(words) != 1 || !isEnvKey(words[0]) {
		return faultf(lineAt(f.text, start), "this line is not KEY=VALUE; a value of several lines needs quotes, and -e KEY passes on a variable of yours")
	}
	f.rest = f.rest[len(before)+1:]
	value, err := f.readValue()
	if err != nil {
		return faultf(lineAt(f.text, start), "%.64s: %v", words[0], err)
	}
	f.env[words[0]], f.size = value, f.size+len(value)
	return nil
}

func (f *envFile) has(name string) bool {
	_, found := f.env[name]
	return found
}

func isEnvKey(key string) bool {
	return !isDigit(key[0]) && !strings.ContainsFunc(key, func(letter rune) bool { return !isNameLetter(letter) && letter != '.' && letter != '-' })
}

func isNameLetter(letter rune) bool {
	return letter == '_' || ('0' <= letter && letter <= '9') || ('a' <= letter && letter <= 'z') || ('A' <= letter && letter <= 'Z')
}

// readValue reads to the end of the value's last line.
func (f *envFile) readValue() (string, error) {
	written := strings.TrimLeft(f.rest, blanks)
	if written == "" || !strings.ContainsAny(written[:1], "'\"`") {
		written, f.rest, _ = strings.Cut(f.rest, "\n")
		// A # begins a comment only after a blank, so that a URL or a colour keeps its own.
		for _, comment := range []string{" #", "\t#"} {
			written, _, _ = strings.Cut(written, comment)
		}
		return f.expand(strings.Trim(written, blanks), bareEscapes)
	}
	quote, end := written[0], 1
	for ; end < len(written) && written[end] != quote; end++ {
		if written[end] == '\\' && quote == '"' {
			end++
		}
	}
	if end >= len(written) {
		return "", fmt.Errorf("its %c is never closed", quote)
	}
	after, next, _ := strings.Cut(written[end+1:], "\n")
	if after = strings.TrimLeft(after, blanks); after != "" && after[0] != '#' {
		return "", fmt.Errorf("there is text after its closing %c; close the value on its last line, or put it in quotes of another kind", quote)
	}
	if f.rest = next; quote != '"' {
		return written[1:end], nil
	}
	return f.expand(written[1:end], quotedEscapes)
}

// These map the letter after a backslash to what the two stand for. Any other backslash is itself.
var (
	bareEscapes   = map[byte]string{'$': "$"}
	quotedEscapes = map[byte]string{'$': "$", '"': `"`, '\\': `\`, '`': "`", 'n': "\n", 'r': "\r", 't': "\t"}
)

func (f *envFile) expand(written string, escapes map[byte]string) (string, error) {
	var value strings.Builder
	for written != "" {
		piece, length := written[:1], 1
		var err error
		switch {
		case written[0] == '\\' && len(written) > 1 && escapes[written[1]] != "":
			piece, length = escapes[written[1]], 2
		case strings.HasPrefix(written, "${"):
			piece, length, err = f.expandBraces(written, escapes)
		case written[0] == '$':
			// Passwords and hashes are full of dollars, so without braces only a known name is a reference.
			if name := leadingName(written[1:]); f.has(name) {
				piece, length = f.env[name], 1+len(name)
			}
		}
		if err != nil {
			return "", err
		}
		if value.WriteString(piece); api.Size(f.size+value.Len()) > maxSize {
			return "", fmt.Errorf("the values take more than %s", maxSize)
		}
		written = written[length:]
	}
	return value.String(), nil
}

func leadingName(text string) string {
	return text[:len(text)-len(strings.TrimLeftFunc(text, isNameLetter))]
}

// expandBraces returns what the ${NAME}, ${NAME:-default} or ${NAME-default} at the start of written stands for, and its length.
func (f *envFile) expandBraces(written string, escapes map[byte]string) (value string, length int, err error) {
	const maxDepth = 8
	const literally = "single quotes keep a $ as it is"
	depth := 1
	for length = 2; depth > 0 && depth <= maxDepth && length < len(written); length++ {
		if written[length] == '}' {
			depth--
		} else if strings.HasPrefix(written[length:], "${") {
			depth++
		}
	}
	name := leadingName(written[2:])
	if depth > 0 || name == "" {
		return "", 0, fmt.Errorf("it has a ${ that is not ${NAME}; %s", literally)
	}
	operation := written[2+len(name) : length-1]
	fallback, hasDefault := strings.CutPrefix(strings.TrimPrefix(operation, ":"), "-")
	switch {
	case operation != "" && !hasDefault:
		return "", 0, fmt.Errorf("only ${NAME} and ${NAME:-default} are understood; %s", literally)
	case f.has(name) && (f.env[name] != "" || !strings.HasPrefix(operation, ":")):
		return f.env[name], length, nil
	case hasDefault:
		value, err = f.expand(fallback, escapes)
		return value, length, err
	}
	return "", 0, fmt.Errorf("no line above sets %.64s, and your own variables are not read; set it there or give a default, as in ${NAME:-default}; %s", name, literally)
}
