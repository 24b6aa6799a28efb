package e2b

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strconv"
	"time"

	"godel.dev/godel/internal/backend/hostenv"
	"godel.dev/godel/internal/backend/remote"
	"godel.dev/godel/internal/guest/remoteguest"
	"godel.dev/godel/internal/wire/e2bwire"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
	"godel.dev/godel/services/e2b-driver/internal/cloud"
)

const (
	// guestPort lies above the ports that Linux hands out by itself.
	guestPort    = 61081
	uploadedPath = "/tmp/.godel-guest"
	startTimeout = time.Minute
)

// The metadata of a sandbox at E2B.
const (
	nodeKey     = "godel-node"
	instanceKey = "godel-instance"
)

// launchScript runs as root, perhaps twice: a second guest finds the port taken. Its arguments are the
// commands' user, whether the root is an image's, and the guest's address and digest.
const launchScript = `own=` + remote.OwnFolder + `
mkdir -p $own 2>/dev/null || own=/run/godel/own
if [ $2 = false ] && [ -d /home/user ] && [ ! -e /home/agent ]; then mv /home/user /home/agent; ln -s agent /home/user; fi
mkdir -p $own/state $own/store /run/godel/store /workspace /home/agent
if [ -e ` + uploadedPath + ` ]; then
	mv ` + uploadedPath + ` $own/godel-guest
	chmod 555 $own/godel-guest
	# /run is in memory.
	mount --bind $own/store /run/godel/store 2>/dev/null || :
	chown $1 $own/state /run/godel/store /workspace /home /home/agent 2>/dev/null || :
fi
env -i PATH="$PATH" $own/godel-guest websocket "$3" "$4" $own/state "$1" >>$own/log 2>&1 </dev/null &`

func (d *e2b) Create(ctx context.Context, name string, key []byte, shape driver.Shape) error {
	in, err := d.open(name, key, shape)
	if err != nil {
		return err
	}
	program, err := d.packedGuest()
	if err != nil {
		return err
	}
	if err := d.withTemplate(ctx, shape, func(template string) error { return d.start(ctx, in, template) }); err != nil {
		return err
	}
	if err := d.cloud.Upload(ctx, in.copyState().Sandbox, uploadedPath, program); err != nil {
		return err
	}
	if err := d.launch(ctx, in); err != nil || !shape.Image {
		return err
	}
	root, err := in.guest.BindWholeRoot(ctx, shape.Fixtures.Root)
	if err != nil {
		return err
	}
	return in.store(func(s *state) { s.Layout = root })
}

// open records an instance before E2B hears of it, so that no sweep takes it for an orphan.
func (d *e2b) open(name string, key []byte, shape driver.Shape) (*instance, error) {
	shape.Fixtures = nil
	in := d.register(name, state{Version: stateVersion, Key: key, Shape: shape})
	if d.running() > d.MaxSandboxes {
		return nil, api.Errorf(api.CodeExhausted, "E2B's plan runs %d sandboxes at once", d.MaxSandboxes)
	}
	return in, os.MkdirAll(in.dir, 0o700)
}

// start makes the instance's sandbox. If the driver goes away, E2B pauses it, which loses nothing and costs nothing.
func (d *e2b) start(ctx context.Context, in *instance, template string) error {
	began, timeout := time.Now(), min(d.Lease, d.runLeft(time.Now()))
	created, err := d.cloud.Create(ctx, in.name+"-"+digest(template), e2bwire.NewSandbox{
		TemplateID: template, Timeout: cloud.Seconds(timeout), AutoPause: true, Metadata: map[string]string{nodeKey: d.id, instanceKey: in.name},
		Internet: new(false), Network: e2bwire.Network{AllowPublicTraffic: new(false), Egress: e2bwire.Egress{DenyOut: []string{e2bwire.AllTraffic}}},
	})
	if err != nil {
		return err
	}
	err = in.store(func(s *state) { s.Sandbox, s.RunningSince = created, began })
	d.workers.Go(func() { d.renewLeaseLoop(in, timeout/3) })
	return err
}

// launch starts a guest's process, and gives it the key.
func (d *e2b) launch(ctx context.Context, in *instance) error {
	stored := in.copyState()
	account := hostenv.Account(stored.Shape)
	if err := d.cloud.Run(ctx, stored.Sandbox, "/bin/sh", "-ec", launchScript, "launch",
		fmt.Sprint(account.User, ":", account.Group), strconv.FormatBool(stored.Shape.Image), fmt.Sprint(":", guestPort), remoteguest.Digest(stored.Key)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return in.guest.Start(ctx)
}

func (d *e2b) Bind(ctx context.Context, name string, workspace driver.Workspace) (driver.Binding, error) {
	in, err := d.find(name)
	if err != nil {
		return driver.Binding{}, err
	}
	stored := in.copyState()
	if err := hostenv.CheckTrees(stored.Shape, workspace); err != nil {
		return driver.Binding{}, err
	}
	layout, binding, err := in.guest.Bind(ctx, in.dir, stored.Layout, workspace)
	if err != nil {
		return binding, err
	}
	user := map[string]string{"USER": "user", "LOGNAME": "user"}
	if stored.Shape.Image {
		user = hostenv.ImageEnv(layout.Lower["/"], stored.Shape.User, nil)
		delete(user, "GIT_CONFIG_SYSTEM")
	}
	maps.Copy(binding.Env, user)
	return binding, d.bound(in, layout, binding)
}

func (d *e2b) bound(in *instance, layout remote.Layout, binding driver.Binding) error {
	if err := in.store(func(s *state) { s.Layout, s.Binding, s.Bound = layout, binding, true }); err != nil {
		return err
	}
	d.watchDisk(in)
	return nil
}

func (d *e2b) watchDisk(in *instance) {
	stored := in.copyState()
	d.workers.Go(func() { in.guest.WatchDisk(in.life, in.name, stored.Layout, stored.Shape.Resources.Disk, d.breaches) })
}

func (d *e2b) Folders(ctx context.Context, name string) ([]driver.Folder, error) {
	in, err := d.find(name)
	if err != nil {
		return nil, err
	}
	// Only a guest can read the files, and Kill leaves one.
	if _, err := in.guest.Status(ctx); err != nil && d.hasNoGuest(ctx, in) {
		if err := d.Kill(ctx, name); err != nil {
			return nil, err
		}
	}
	stored := in.copyState()
	return in.guest.Folders(stored.Layout, stored.Shape.Resources.Disk), nil
}
