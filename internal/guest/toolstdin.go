package guest

import (
	"io"
	"slices"
	"time"

	"godel.dev/godel/internal/wire/guestwire"
)

// cleanupTimeout is how long a tool whose caller has gone has to remove what it had half written.
const cleanupTimeout = 5 * time.Second

// toolWithStdin is tool with the call's upload as its stdin.
func (g *guest) toolWithStdin(c *call) error {
	c.Operation, c.Command, c.Stdin = guestwire.OpTool, slices.Insert(c.Command, 0, []byte(toolName)), true
	p, reader, err := g.start(&c.Request, func(*process) {})
	if err != nil {
		return err
	}
	defer func() {
		select {
		case <-p.done:
		case <-time.After(cleanupTimeout):
		}
		p.requestCancel()
	}()
	go func() {
		_ = copyPooled(p.stdio, c.upload)
		_ = p.stdio.endInput()
		_ = copyPooled(io.Discard, c.upload)
		c.awaitHangUp()
	}()
	return g.sendOutput(c, p, reader)
}
