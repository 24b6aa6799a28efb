package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/client"
)

// setting is a flag that does something with its value, so that one that is not given does nothing.
type setting struct {
	kind string
	set  func(text string) error
}

func (s setting) Type() string          { return s.kind }
func (setting) String() string          { return "" }
func (s setting) Set(text string) error { return s.set(text) }

// unsetValue is the value that takes a setting away.
const unsetValue = "none"

// field is a flag that records a change of the field with that JSON name.
func field[T any](changes client.Changes, name, kind string, parse func(string) (T, error)) pflag.Value {
	return setting{kind, func(text string) (err error) {
		var value T
		if text != unsetValue {
			value, err = parse(text)
		}
		changes[name] = value
		return err
	}}
}

// capField is a field for a cap, which can be lifted.
func capField[T comparable](changes client.Changes, name, kind string, parse func(string) (T, error)) pflag.Value {
	return setting{kind, func(text string) (err error) {
		if strings.EqualFold(text, api.Unlimited) || text == unsetValue {
			changes[name] = api.Unlimited
			return nil
		}
		changes[name], err = nonZero(parse, api.ErrZeroCap)(text)
		return err
	}}
}

// countField is a field for a count that has a default.
func countField(changes client.Changes, name string, byDefault int) pflag.Value {
	return setting{"count", func(text string) (err error) {
		if changes[name] = byDefault; text != unsetValue {
			changes[name], err = nonZero(parseCount, api.ErrZeroLimit)(text)
		}
		return err
	}}
}

// limitValue is a flag for a limit whose zero value stands for its default.
func limitValue[T comparable](value *T, kind string, parse func(string) (T, error)) pflag.Value {
	return setting{kind, func(text string) (err error) {
		*value, err = nonZero(parse, api.ErrZeroLimit)(text)
		return err
	}}
}

func nonZero[T comparable](parse func(string) (T, error), refusal error) func(string) (T, error) {
	return func(text string) (T, error) {
		var zero T
		value, err := parse(text)
		if err == nil && value == zero {
			err = refusal
		}
		return value, err
	}
}

// listField is a repeatable field. Its values together replace the list.
func listField(changes client.Changes, name, kind string, parse func(string) ([]string, error)) pflag.Value {
	list := []string{}
	return setting{kind, func(text string) (err error) {
		var items []string
		if text != unsetValue && text != "" {
			items, err = parse(text)
		}
		list = append(list, items...)
		changes[name] = list
		return err
	}}
}

func parseText(text string) (string, error) { return text, nil }

func parseCount(text string) (int, error) {
	count, err := strconv.Atoi(text)
	if err != nil || count < 0 {
		return 0, errors.New("write a whole number in digits alone")
	}
	return count, nil
}

func parseNames(text string) ([]string, error) {
	return strings.Fields(strings.ReplaceAll(text, ",", " ")), nil
}

func moneyValue(value *api.Money) pflag.Value {
	return quantity[api.Money]{value, api.ParseMoney, "USD"}
}

func capFlags(flags *pflag.FlagSet, changes client.Changes) {
	flags.SortFlags = false
	flags.Var(capField(changes, "max_sandboxes", "count", parseCount), "max-sandboxes", "the most sandboxes at once")
	flags.Var(capField(changes, "max_cpu", "cores", api.ParseCPU), "max-cpu", "the most that their CPU limits add up to")
	flags.Var(capField(changes, "max_memory", "size", api.ParseSize), "max-memory", "the most that their memory limits add up to")
	flags.Var(capField(changes, "max_disk", "size", api.ParseSize), "max-disk", "the most that their disk limits add up to")
	flags.Var(capField(changes, "budget", "USD", api.ParseMoney), "budget", "the most to spend in a calendar month")
}

func webhookFlag(flags *pflag.FlagSet, changes client.Changes) {
	flags.Var(field(changes, "webhook", "URL", parseText), "webhook", fmt.Sprintf("where to post when %d%% and all of a budget is spent", api.AlertPercent))
}

func organisationFlag(flags *pflag.FlagSet, value pflag.Value, usage string) {
	flags.Var(value, "organisation", usage+" (also --org)")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "org" || name == "organization" {
			name = "organisation"
		}
		return pflag.NormalizedName(name)
	})
}

// overlay makes the changes to the struct that into points to.
func overlay(into any, changes client.Changes) error {
	encoded, err := api.Marshal(changes)
	if err != nil {
		return err
	}
	return api.DecodeRequest(encoded, into)
}
