package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"godel.dev/godel/pkg/api"
)

// quantity is a flag that one of the api package's parsers reads.
type quantity[T interface {
	~int64
	fmt.Stringer
}] struct {
	value *T
	parse func(string) (T, error)
	kind  string
}

func (q quantity[T]) Type() string { return q.kind }

func (q quantity[T]) String() string {
	if *q.value == 0 {
		return ""
	}
	return (*q.value).String()
}

func (q quantity[T]) Set(text string) (err error) {
	*q.value, err = q.parse(text)
	return err
}

func sizeValue(value *api.Size) pflag.Value { return quantity[api.Size]{value, api.ParseSize, "size"} }

func durationValue(value *api.Duration) pflag.Value {
	return quantity[api.Duration]{value, api.ParseDuration, "duration"}
}

// pairs is a repeatable KEY=VALUE flag. Unlike pflag's own it leaves commas and quotes in a value alone.
type pairs struct {
	values *map[string]string
	// bare gives the value of a KEY that comes with none.
	bare func(key string) (string, error)
}

func (pairs) Type() string   { return "KEY=VALUE" }
func (pairs) String() string { return "" }

func (p pairs) Set(text string) (err error) {
	key, value, found := strings.Cut(text, "=")
	if !found {
		value, err = p.bare(key)
	}
	if *p.values == nil {
		*p.values = map[string]string{}
	}
	(*p.values)[key] = value
	return err
}

func envFlag(flags *pflag.FlagSet, env *map[string]string) {
	flags.VarP(pairs{env, func(key string) (string, error) {
		if value, set := os.LookupEnv(key); set {
			return value, nil
		}
		return "", errors.New("it is not set here; write KEY=VALUE")
	}}, "env", "e", "set a variable; KEY alone takes its value from here")
}

func resourceFlags(flags *pflag.FlagSet, limits *api.Resources) {
	defaults := api.DefaultResources
	flags.Var(quantity[api.CPU]{&limits.CPU, api.ParseCPU, "cores"}, "cpu", "the CPU limit (default "+defaults.CPU.String()+")")
	flags.Var(sizeValue(&limits.Memory), "memory", "the memory limit (default "+defaults.Memory.String()+")")
	flags.Var(sizeValue(&limits.Disk), "disk", "the disk limit (default "+defaults.Disk.String()+")")
	flags.IntVar(&limits.Pids, "pids", 0, fmt.Sprintf("the limit on processes and threads (default %d)", defaults.Pids))
}

func labelFlag(flags *pflag.FlagSet, labels *map[string]string) {
	flags.VarP(pairs{labels, func(string) (string, error) { return "", nil }}, "label", "l", "add a label; the value may be left out")
}
