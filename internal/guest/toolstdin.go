package guest

import (
	"cmp"
	"io"
	"slices"
	"time"

	"godel.dev/godel/internal/wire/guestwire"
)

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
		if c.upload.interruption() != nil {
			// The caller is told the cause, and not the tool's complaint.
			reader.close()
		}
		_ = p.stdio.endInput()
		_ = copyPooled(io.Discard, c.upload)
		if c.upload.interruption() == nil {
			c.awaitHangUp()
		}
	}()
	if err := g.sendOutput(c, p, reader); err != nil {
		return cmp.Or(c.upload.interruption(), err)
	}
	return nil
}
