package compat

import (
	"context"
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"godel.dev/godel/internal/testkit/hosttest"
	"godel.dev/godel/tests/setup"
)

// dockersCapabilities are those of `docker run`.
var dockersCapabilities = []string{
	"CAP_AUDIT_WRITE", "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL", "CAP_MKNOD",
	"CAP_NET_BIND_SERVICE", "CAP_NET_RAW", "CAP_SETFCAP", "CAP_SETGID", "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_CHROOT",
}

// underRunc gives each program a container with a private overlay of the system, and no seccomp filter.
func underRunc(t *testing.T, system string) runner {
	hosttest.RequireProgram(t, "runc", "runc")
	return func(t *testing.T, p program) (string, error) {
		bundle, name := t.TempDir(), "godel-compat-"+rand.Text()
		command := bash(t, "programs/"+p.script)
		if p.setup != "" {
			command = append([]string{"sh", "-ec", "{ " + p.setup + `; } >&2; exec "$@"`, "sh"}, command...)
		}
		require.NoError(t, setup.Spec(t.Context(), bundle, command, func(spec map[string]any) { likeDocker(spec, p) }))
		for _, dir := range []string{"upper", "work"} {
			require.NoError(t, os.Mkdir(filepath.Join(bundle, dir), 0o755))
		}
		require.NoError(t, os.Symlink(filepath.Join(system, "rootfs"), filepath.Join(bundle, "lower")))
		state := filepath.Join(bundle, "state")
		t.Cleanup(func() { _ = exec.Command("runc", "--root", state, "delete", "--force", name).Run() })
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		// Unmounting an overlay that is not volatile syncs the whole disk.
		const script = `mount --no-mtab -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,volatile overlay rootfs; exec runc --root "$0" run "$1"`
		container := exec.CommandContext(ctx, "unshare", "--mount", "sh", "-ec", script, state, name)
		container.Dir, container.WaitDelay = bundle, patience/10
		return output(container)
	}
}

func likeDocker(spec map[string]any, p program) {
	spec["root"], spec["hostname"] = map[string]any{"path": "rootfs"}, "compat"
	process := spec["process"].(map[string]any)
	delete(process, "rlimits")
	process["noNewPrivileges"] = false
	capabilities := map[string]any{"bounding": dockersCapabilities}
	if process["capabilities"] = capabilities; p.unprivileged {
		process["user"] = map[string]int{"uid": testerID, "gid": testerID}
	} else {
		capabilities["effective"], capabilities["permitted"] = dockersCapabilities, dockersCapabilities
	}
	const period = 100_000
	resources := spec["linux"].(map[string]any)["resources"].(map[string]any)
	resources["cpu"], resources["memory"] = map[string]int{"quota": cpus * period, "period": period}, map[string]int{"limit": mebibytes << 20}
}
