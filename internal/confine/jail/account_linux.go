package jail

import (
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// addAccountAlias names the account after home, which on the default template is its folder already. An
// image keeps its own accounts, and gets a link there unless it has something else.
func addAccountAlias(home string, image bool) error {
	if image {
		return placeMount(Mount{Target: home, Link: UserHome}, -1)
	}
	// The template's own is empty, unless a snapshot has filled it.
	_ = unix.Rmdir("/root")
	errs := []error{placeMount(Mount{Target: "/root", Link: UserHome}, -1)}
	for file, entry := range AliasEntries(home) {
		errs = append(errs, overrideFile(file, entry+WrittenEtc[path.Base(file)]))
	}
	return errors.Join(errs...)
}

// bindMount shows a folder of the jail at another place too. It follows no link, which a sandbox may have made.
func bindMount(source, target string) error {
	tree, err := cloneFolder(source, unix.AT_RECURSIVE)
	if err != nil {
		return err
	}
	defer unix.Close(tree)
	return placeMount(Mount{Target: target}, tree)
}

// overrideFile gives a file of the template another content, in this jail only.
func overrideFile(file, content string) error {
	own := "/run/godel/" + path.Base(file)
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
