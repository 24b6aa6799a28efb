// Package mcp offers sandboxes as tools by the Model Context Protocol. It can do what its client's token can.
package mcp

import (
	"context"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"godel.dev/godel/internal/base/version"
	"godel.dev/godel/pkg/client"
)

const instructions = `A sandbox is an isolated Linux environment whose commands start in /workspace. Its files stay between calls.
Take a snapshot before a risky step, fork to try several ways at once, and remove what you no longer need: its work is saved.`

// Serve answers on stdin and stdout until either ends.
func Serve(ctx context.Context, server *client.Client) error {
	t := tools{server}
	offered := sdk.NewServer(&sdk.Implementation{Name: "godel", Version: version.String()}, &sdk.ServerOptions{Instructions: instructions})
	reads, adds, destroys := &sdk.ToolAnnotations{ReadOnlyHint: true}, &sdk.ToolAnnotations{DestructiveHint: new(false)}, &sdk.ToolAnnotations{}
	addTool(offered, "spawn", "Create a sandbox, and return once it runs.", adds, t.spawn)
	addTool(offered, "list_sandboxes", "List your sandboxes that have not ended.", reads, t.list)
	addTool(offered, "exec", "Run a shell command in a sandbox, to its end. The middle of a long output is left out.", destroys, t.exec)
	addTool(offered, "read_file", "Read a text file, or a part of a large one.", reads, t.readFile)
	addTool(offered, "write_file", "Write a whole text file, and make its folders.", destroys, t.writeFile)
	addTool(offered, "list_files", "List a folder.", reads, t.listFiles)
	addTool(offered, "diff", "Show what has changed in the workspace as a patch, also after the sandbox is removed.", reads, t.diff)
	addTool(offered, "snapshot", "Save a sandbox's files as they are now.", adds, t.snapshot)
	addTool(offered, "restore", "Put a sandbox back as a snapshot has it.", destroys, t.restore)
	addTool(offered, "fork", "Make copies of a sandbox as it is now.", adds, t.fork)
	addTool(offered, "remove", "End a sandbox. Its work is saved for 7 days.", destroys, t.remove)
	return offered.Run(ctx, &sdk.StdioTransport{})
}

func addTool[In, Out any](to *sdk.Server, name, description string, hints *sdk.ToolAnnotations, use func(context.Context, In) (Out, error)) {
	sdk.AddTool(to, &sdk.Tool{Name: name, Description: description, Annotations: hints}, func(ctx context.Context, _ *sdk.CallToolRequest, input In) (*sdk.CallToolResult, Out, error) {
		output, err := use(ctx, input)
		return nil, output, err
	})
}
