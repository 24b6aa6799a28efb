package contract

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func withDescendants(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, child := range command.Commands() {
		if !child.Hidden {
			all = append(all, withDescendants(child)...)
		}
	}
	return all
}

func ownFlags(command *cobra.Command) (flags []*pflag.Flag) {
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Hidden {
			flags = append(flags, flag)
		}
	})
	return flags
}

// CommandPromises are a program's commands and flags, as scripts spell them.
func CommandPromises(root *cobra.Command) (promises []string) {
	for _, command := range withDescendants(root) {
		promises = append(promises, command.CommandPath())
		for _, flag := range ownFlags(command) {
			promises = append(promises, fmt.Sprintf("%s --%s %s", command.CommandPath(), flag.Name, flag.Value.Type()))
			if flag.Shorthand != "" {
				promises = append(promises, fmt.Sprintf("%s -%s is --%s", command.CommandPath(), flag.Shorthand, flag.Name))
			}
		}
	}
	return promises
}

// CommandPage has a section for each of a program's commands, with what its --help says.
func CommandPage(root *cobra.Command) string {
	var page strings.Builder
	for _, command := range withDescendants(root) {
		level := "##"
		if command == root {
			level = "#"
		}
		fmt.Fprintf(&page, "\n%s %s\n\n", level, command.CommandPath())
		if command.Long == "" {
			fmt.Fprintf(&page, "%s.\n", command.Short)
		} else {
			fmt.Fprintf(&page, "```text\n%s\n```\n", command.Long)
		}
		if command.Use != command.Name() {
			fmt.Fprintf(&page, "\nUsage: `%s %s`\n", command.Parent().CommandPath(), command.Use)
		}
		if command.Example != "" {
			fmt.Fprintf(&page, "\n```sh\n%s\n```\n", strings.ReplaceAll(strings.TrimPrefix(command.Example, "  "), "\n  ", "\n"))
		}
		for index, flag := range ownFlags(command) {
			if index == 0 {
				page.WriteString(Head("Flag", "Default", "Does"))
			}
			page.WriteString(flagRow(flag))
		}
	}
	return strings.TrimPrefix(page.String(), "\n")
}

func flagRow(flag *pflag.Flag) string {
	value, usage := pflag.UnquoteUsage(flag)
	written, initial := strings.TrimSpace("--"+flag.Name+" "+value), ""
	if flag.Shorthand != "" {
		written = "-" + flag.Shorthand + ", " + written
	}
	if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, flag.DefValue) {
		initial = "`" + flag.DefValue + "`"
	}
	return Row("`"+written+"`", initial, strings.ReplaceAll(usage, "*", `\*`))
}
