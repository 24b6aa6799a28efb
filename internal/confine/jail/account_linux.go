package jail

import (
	"errors"
	"fmt"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// nameAccount runs inside a jail whose home is in place, and makes that the folder home too. An
// image keeps its own accounts, and whatever it has at that path.
func nameAccount(home string, image bool) error {
	if image {
		return place(Mount{Target: home, Link: UserHome}, -1)
	}
	name := path.Base(home)
	return errors.Join(
		showAgain(UserHome, home),
		// A mount of its own stays writable when the root is closed.
		os.MkdirAll("/run", 0o755), showAgain("/run", "/run"),
		place(Mount{Target: "/root", Link: UserHome}, -1),
		// The first entry for an id is the one that names it.
		cover("/etc/passwd", fmt.Sprintf("%s:x:%d:%[2]d::%s:/bin/sh\n", name, UserID, home)+writtenEtc["passwd"]),
		cover("/etc/group", fmt.Sprintf("%s:x:%d:\n", name, UserID)+writtenEtc["group"]),
	)
}

// showAgain is only for the default template, in which no sandbox has chosen where a path leads.
func showAgain(source, target string) error {
	tree, err := cloneTree(source, 0)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return place(Mount{Target: target}, tree)
}

// cover shows this jail alone another content for a file of the template.
func cover(file, content string) error {
	own := "/var/" + path.Base(file)
	if err := os.WriteFile(own, []byte(content), 0o644); err != nil {
		return err
	}
	tree, err := cloneTree(own, readOnly)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return place(Mount{Target: file}, tree)
}
