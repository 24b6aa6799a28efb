package jail

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// addAccountAlias runs inside a jail whose home is in place, and shows it at the path home too. An
// image keeps its own accounts, and whatever it has at that path.
func addAccountAlias(home string, image bool) error {
	if image {
		return placeMount(Mount{Target: home, Link: UserHome}, -1)
	}
	name := path.Base(home)
	return errors.Join(
		bindMount(UserHome, home),
		// A mount of its own stays writable when the root is closed.
		os.MkdirAll("/run", 0o755), bindMount("/run", "/run"),
		placeMount(Mount{Target: "/root", Link: UserHome}, -1),
		// The first entry for an id is the one that names it.
		overrideFile("/etc/passwd", fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", name, UserID, home)+writtenEtc["passwd"]),
		overrideFile("/etc/group", fmt.Sprintf("%s:x:%d:\n", name, UserID)+writtenEtc["group"]),
	)
}

// bindMount is only for the default template, in which no sandbox has chosen where a path leads.
func bindMount(source, target string) error {
	tree, err := cloneTree(source, 0)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return placeMount(Mount{Target: target}, tree)
}

// overrideFile gives a file of the template another content, in this jail only.
func overrideFile(file, content string) error {
	own := "/var/" + path.Base(file)
	if err := os.WriteFile(own, []byte(content), 0o644); err != nil {
		return err
	}
	tree, err := cloneTree(own, readOnly)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return placeMount(Mount{Target: file}, tree)
}
