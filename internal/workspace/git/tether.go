package git

import (
	"os"
	"os/exec"
)

// tetherScript runs its arguments, and kills its own process group if descriptor 3 closes first. A
// parent-death signal would reach git alone, and exists only on Linux.
const tetherScript = `{ read -r _ <&3; kill -KILL 0; } >/dev/null 2>&1 &
"$@" 3<&-
code=$?
{ kill -KILL $!; wait $!; } 2>/dev/null
exit $code`

// tether makes cmd, which must get a process group of its own, end with this process.
func tether(cmd *exec.Cmd) (release func(), err error) {
	watched, held, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	cmd.Args = append([]string{"sh", "-c", tetherScript, "sh", cmd.Path}, cmd.Args[1:]...)
	cmd.Path, cmd.ExtraFiles = "/bin/sh", []*os.File{watched}
	return func() {
		_ = watched.Close()
		_ = held.Close()
	}, nil
}
