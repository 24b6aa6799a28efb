package jail

import (
	"os"
	"strings"
)

// Explain turns the failure of a trial jail into its likely cause and the remedy.
func Explain(err error) string { return explain(err, os.Geteuid() == 0, readSetting) }

func readSetting(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(value))
}

const overlayFault = "mounting an overlay"

func explain(err error, root bool, setting func(string) string) string {
	cause, remedy := "the host forbids namespaces or mounts", "in a container, run it with --privileged; otherwise use Linux 5.12 or later"
	switch {
	case setting("user/max_user_namespaces") == "0":
		cause, remedy = "user namespaces are turned off", "run `sudo sysctl -w user.max_user_namespaces=30000`"
	case !root && setting("kernel/unprivileged_userns_clone") == "0":
		cause, remedy = "only root may create user namespaces", "run `sudo sysctl -w kernel.unprivileged_userns_clone=1`"
	case strings.Contains(err.Error(), overlayFault):
		cause, remedy = "the state folder cannot hold an overlay", "put GODEL_HOME on ext4, XFS or Btrfs, and use Linux 5.12 or later"
	case !root && setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
		cause = "AppArmor restricts user namespaces"
		remedy = "run `godel doctor --apparmor | sudo tee /etc/apparmor.d/godel && sudo apparmor_parser -r /etc/apparmor.d/godel`"
	}
	return cause + " (" + err.Error() + "); " + remedy + ", then `godel down`"
}
