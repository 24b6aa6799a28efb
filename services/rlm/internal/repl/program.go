package repl

import (
	"bytes"
	"embed"
	"fmt"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"golang.org/x/sync/semaphore"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/services/rlm/internal/source"
)

//go:embed python
var python embed.FS

func joined(names ...string) func() string {
	return sync.OnceValue(func() (text string) {
		for _, name := range names {
			content, _ := python.ReadFile("python/" + name + ".py")
			text += string(content)
		}
		return text
	})
}

var boot, program = joined("boot"), joined("link", "context", "calls", "loop")

// maxCompiled keeps within the limit on a variable.
const maxCompiled = 120 << 10

// Interpreters starts the REPLs of one run. Compiling the program takes a third of a start, so the
// first hands its bytecode on to the others. That comes from a sandbox, and must reach no other run.
type Interpreters struct {
	compiled atomic.Pointer[string]
	// room bounds the bytes of the prompts and other large messages that are being served.
	room *semaphore.Weighted
}

// NewInterpreters is for one run.
func NewInterpreters() *Interpreters { return &Interpreters{room: semaphore.NewWeighted(2 * MaxBody)} }

func (i *Interpreters) cacheCompiled(compiled []byte) {
	if len(compiled) > 0 && len(compiled) <= maxCompiled && utf8.Valid(compiled) && !bytes.Contains(compiled, []byte{0}) {
		i.compiled.CompareAndSwap(nil, new(string(compiled)))
	}
}

// command has the program in a variable, which unlike an argument stays out of the log.
func (i *Interpreters) command(process string, within source.Range) api.Exec {
	env := map[string]string{"GODEL_WORKER": program(), "PYTHONHASHSEED": "0"}
	if compiled := i.compiled.Load(); compiled != nil {
		env["GODEL_COMPILED"] = *compiled
	}
	return api.Exec{
		ID: process, Stdin: true, Linger: true, Env: env,
		Command: []string{"python3", "-c", boot(), fmt.Sprint(maxHead), fmt.Sprint(MaxBody), fmt.Sprint(within.Start), fmt.Sprint(within.Stop)},
	}
}
