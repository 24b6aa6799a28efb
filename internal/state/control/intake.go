package control

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"godel.dev/godel/internal/wire/eventwire"
	"godel.dev/godel/pkg/api"
)

// RequestStored is a log entry of its own, so that the many events about a sandbox need only refer to it.
var RequestStored = define[Payload](eventwire.KindInternal, "request.stored")

// Payload has the long parts of one request.
type Payload struct {
	Team    string   `json:"team"`
	Command []string `json:"command,omitempty"`
	// Env has encrypted values.
	Env map[string]string `json:"env,omitempty"`
	// Tasks are the long ones of a fork, encrypted.
	Tasks []string `json:"tasks,omitempty"`
}

// In the log, a value or a command's last argument may stand for another. It then begins with a NUL,
// which no request can hold, and which a node that does not know of it refuses to pass to a program.
const (
	// sealedMark comes before an encrypted value.
	sealedMark = "\x00sealed:"
	// storedMark comes before the sequence of the entry with the Payload.
	storedMark = "\x00stored:"
	// taskMark comes before that sequence and a place in the Payload's Tasks.
	taskMark = "\x00task:"
)

// maxInlineTask is the longest encrypted task that decisions carry themselves.
const maxInlineTask = 512

// Intake turns the private and the long parts of one request into what decisions may hold. With a nil
// Intake, requests stay as they are.
type Intake struct {
	// Seal encrypts under the team's key, and gives the same text for the same input.
	Seal func(name, value string) string
	// Payload is what Take has left out. It must be stored, and the request decided again with its Entry.
	Payload Payload
	Entry   uint64
}

// Take changes a request's data, which must be valid, in place.
func (i *Intake) Take(data any) {
	if i == nil {
		return
	}
	switch data := data.(type) {
	case *api.Spawn:
		i.takeJob(&data.Command, data.Env)
		i.sealHeaders(data.Header)
	case *api.Fork:
		i.takeJob(&data.Command, data.Env)
		i.takeTasks(data.Tasks)
	case *api.NewTemplate:
		// Recipes are compared, which a reference would spoil.
		i.sealEnv(data.Env)
	case *api.ChangeRules:
		i.sealHeaders(data.Header)
	}
}

// HasPayload reports whether Take has left anything out.
func (i *Intake) HasPayload() bool {
	return len(i.Payload.Command)+len(i.Payload.Env)+len(i.Payload.Tasks) > 0
}

// Conceal makes a request's JSON safe to hash. A plain hash would let a reader test guesses of the values.
func (i *Intake) Conceal(data string) string {
	if i == nil || !slices.ContainsFunc([]string{`"env":`, `"header":`, `"tasks":`}, func(key string) bool { return strings.Contains(data, key) }) {
		return data
	}
	return i.Seal("", data)
}

func (i *Intake) takeJob(command *[]string, env map[string]string) {
	reference := storedMark + strconv.FormatUint(i.Entry, 10)
	if size := len(strings.Join(*command, " ")); size > int(api.MaxInlineSize) {
		i.Payload.Command, *command = *command, append(beginningOf(*command), reference)
	}
	if i.sealEnv(env) <= int(api.MaxInlineSize) {
		return
	}
	i.Payload.Env = map[string]string{}
	for name, value := range env {
		i.Payload.Env[name], env[name] = value, reference
	}
}

func (i *Intake) takeTasks(tasks []string) {
	i.Payload.Tasks = nil
	for index, task := range tasks {
		if tasks[index] = sealedMark + i.Seal(api.TaskVariable, task); len(tasks[index]) > maxInlineTask {
			reference := fmt.Sprint(taskMark, i.Entry, " ", len(i.Payload.Tasks))
			i.Payload.Tasks, tasks[index] = append(i.Payload.Tasks, tasks[index]), reference
		}
	}
}

// beginningOf is enough of a command for a person to know it by.
func beginningOf(command []string) (shown []string) {
	left := 256
	for _, argument := range command {
		if len(argument) >= left {
			return append(shown, strings.ToValidUTF8(argument[:left], "")+"…")
		}
		shown, left = append(shown, argument), left-len(argument)-1
	}
	return shown
}

func (i *Intake) sealEnv(env map[string]string) (size int) {
	for name, value := range env {
		env[name] = sealedMark + i.Seal(name, value)
		size += len(env[name])
	}
	return size
}

func (i *Intake) sealHeaders(headers []api.Header) {
	for index, header := range headers {
		if isPrivate(header) {
			headers[index].Value = sealedMark + i.Seal(header.Name, header.Value)
		}
	}
}

// isPrivate is false for a header that only says where a secret goes.
func isPrivate(header api.Header) bool { return len(header.Secrets()) == 0 }

// StoredIn is the log entry whose Payload a value stands for, or 0.
func StoredIn(value string) uint64 {
	var entry uint64
	if strings.HasPrefix(value, storedMark) || strings.HasPrefix(value, taskMark) {
		_, reference, _ := strings.Cut(value, ":")
		_, _ = fmt.Sscan(reference, &entry)
	}
	return entry
}

// Variable returns the encrypted value for which the log has a reference to this Payload.
func (p Payload) Variable(name, reference string) string {
	var entry, place uint64
	if _, err := fmt.Sscanf(reference, taskMark+"%d %d", &entry, &place); err == nil && place < uint64(len(p.Tasks)) {
		return p.Tasks[place]
	}
	return p.Env[name]
}

// Sealed returns the ciphertext of a value that is encrypted. Others were logged in the clear.
func Sealed(value string) (ciphertext string, is bool) { return strings.CutPrefix(value, sealedMark) }

// SplitCommand returns what is shown of a command, and the log entry with all of it, or 0 if that is all.
func SplitCommand(command []string) (shown []string, entry uint64) {
	if last := len(command) - 1; last > 0 && StoredIn(command[last]) != 0 {
		return slices.Clip(command[:last]), StoredIn(command[last])
	}
	return command, 0
}
