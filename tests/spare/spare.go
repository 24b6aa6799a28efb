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
	"path/filepath"
	"slices"

	"godel.dev/godel/internal/base/durable"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/pkg/driver/drivermain"
	worktree "godel.dev/godel/services/worktree-driver"
)

// Name is the backend's and its node's.
const Name = "spare"

// askedVariable turns a program that calls Asked into the node.
const askedVariable = "GODEL_SPARE"

// Command runs this program as a node of the stack whose environment and NATS_URL those are.
func Command(env []string, guest, natsURL string) (*exec.Cmd, error) {
	self, selfErr := os.Executable()
	bus, err := url.Parse(natsURL)
	if err = errors.Join(selfErr, err); err != nil {
		return nil, err
	}
	command := exec.Command(self)
	command.Env = slices.Concat(env, []string{askedVariable + "=1", "GODEL_GUEST=" + guest, "GODEL_NODE=" + Name, "GODEL_NATS_URL=nats://" + bus.Host, "GODEL_NATS_ACCOUNTS=true", "GODEL_WARM_POOL=0"})
	return command, nil
}

// Asked reports whether this process is to call Serve.
func Asked() bool { return os.Getenv(askedVariable) != "" }

// Serve is the node, deployed as someone else's backend would be. It does not return.
func Serve() {
	drivermain.Main(Name, func(ctx context.Context, settings driver.Settings) (driver.Driver, error) {
		opened, err := worktree.Open(ctx, settings)
		if err != nil {
			return nil, err
		}
		return faulty{opened.(backend), os.Getenv("GODEL_HOME")}, nil
	})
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
