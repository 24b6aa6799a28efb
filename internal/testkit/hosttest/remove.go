package hosttest

import (
	"fmt"
	"os"
	"os/exec"
)

// RemoveAll removes a stack's folder as docs/operating.md says. Without root, its caches may hold files of subordinate ids.
func RemoveAll(dir string) error {
	err := os.RemoveAll(dir)
	if err == nil || os.Geteuid() == 0 {
		return err
	}
	if _ = exec.Command("chmod", "-R", "u+rwX", dir).Run(); os.RemoveAll(dir) == nil {
		return nil
	}
	if output, failed := exec.Command("unshare", "--map-auto", "--map-root-user", "rm", "-rf", dir).CombinedOutput(); failed != nil {
		return fmt.Errorf("%w; unshare: %s", err, output)
	}
	return nil
}
