// Package spare is a second backend for tests and benchmarks: the worktree driver under another name,
// whose starts can be made to fail. Its sandboxes are real.
package spare

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/pflag"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/internal/daemon/stack"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	worktree "godel.dev/godel/services/worktree-driver"
)

// Name is the backend's and its node's.
const Name = "spare"

// guestVariable has the path of godel-guest, and turns a program that calls Asked into the node.
const guestVariable = "GODEL_SPARE_GUEST"

// Command runs this program as a node of the stack whose environment and NATS_URL those are.
func Command(env []string, guest, natsURL string) (*exec.Cmd, error) {
	self, selfErr := os.Executable()
	bus, err := url.Parse(natsURL)
	if err = errors.Join(selfErr, err); err != nil {
		return nil, err
	}
	command := exec.Command(self)
	command.Env = slices.Concat(env, []string{guestVariable + "=" + guest, "GODEL_NODE=" + Name, "GODEL_NATS_URL=nats://" + bus.Host, "GODEL_NATS_ACCOUNTS=true", "GODEL_WARM_POOL=0"})
	return command, nil
}

// Asked reports whether this process is to call Serve.
func Asked() bool { return os.Getenv(guestVariable) != "" }

// Serve is the node until SIGTERM.
func Serve() error {
	config, flags := stack.Config{Guest: os.Getenv(guestVariable)}, pflag.NewFlagSet(Name, pflag.ContinueOnError)
	config.Flags(flags)
	if err := config.Complete(flags); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	return stack.RunOne(ctx, config, stack.Driver(func(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
		opened, err := worktree.Open(ctx, settings)
		if err != nil {
			return nil, err
		}
		return faulty{opened.(backend), string(config.Home)}, nil
	}))
}

func faultPath(home string) string { return filepath.Join(home, "spare-fault") }

// Fail makes each start in that GODEL_HOME fail so, or with nil succeed again.
func Fail(home string, fault *api.Error) error {
	encoded, err := json.Marshal(fault)
	return errors.Join(err, durable.WriteFile(faultPath(home), encoded))
}

type backend interface {
	driver.Driver
	driver.Snapshotter
	driver.VolumeKeeper
}

type faulty struct {
	backend
	home string
}

func (f faulty) Describe() driver.Description {
	description := f.backend.Describe()
	description.Backend = Name
	return description
}

func (f faulty) Create(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	var fault *api.Error
	encoded, err := os.ReadFile(faultPath(f.home))
	if err == nil {
		err = json.Unmarshal(encoded, &fault)
	}
	if fault != nil {
		return fault
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.backend.Create(ctx, name, key, shape)
}
