package buildstep

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"syscall"
)

// Mount is what RUN --mount shows. A sandbox cannot mount, so what is at Target is moved aside, and comes back
// in place of whatever the command has left there.
type Mount struct {
	// Target is absolute. It is "" for a secret that is only a variable.
	Target string `json:"target,omitempty"`
	UID    int    `json:"uid,omitempty"`
	GID    int    `json:"gid,omitempty"`
	Mode   uint32 `json:"mode,omitempty"`
	// Input says that its files are the next archive of the input.
	Input bool `json:"input,omitempty"`
	// Cache is a file name for the folder that it starts as, if an earlier step has set Keep.
	Cache string `json:"cache,omitempty"`
	Keep  bool   `json:"keep,omitempty"`
	// Secret names one of the sandbox's, which is written to Target and set as Variable.
	Secret   string `json:"secret,omitempty"`
	Variable string `json:"variable,omitempty"`
}

func (m Mount) attach(index int, input io.Reader) (detach func() error, err error) {
	var secret []byte
	if m.Secret != "" {
		if secret, err = readSecret(m.Secret); err == nil && m.Variable != "" {
			err = os.Setenv(m.Variable, string(secret))
		}
		if err != nil || m.Target == "" {
			return func() error { return nil }, err
		}
	}
	files := &archive{}
	if m.Input {
		if files, err = openArchive(input); err != nil {
			return nil, err
		}
	}
	isFile := m.Secret != "" || (files.next != nil && IsLoose(files.next))
	resolved, err := Tree{Root: "/"}.resolve(m.Target)
	if err != nil {
		return nil, err
	}
	target, cache := path.Join("/", resolved), path.Join(stateDir, "cache-"+m.Cache)
	restore, err := clearPlace(target, !isFile, path.Join(stateDir, "hidden-"+strconv.Itoa(index)))
	switch {
	case err != nil:
	case m.Secret != "":
		err = os.WriteFile(target, secret, 0o600)
	case m.Input:
		err = (&Copy{Destination: target}).extract(files)
	}
	if err == nil && m.Cache != "" {
		err = moveContents(cache, target)
	}
	if err == nil && m.Mode != 0 {
		err = attributes{owner{m.UID, m.GID}, m.Mode}.set(target)
	}
	if err != nil {
		return nil, fmt.Errorf("mounting %s: %w", m.Target, err)
	}
	return func() error {
		if m.Keep {
			if err := moveContents(target, cache); err != nil {
				return err
			}
		}
		return restore()
	}, nil
}

func readSecret(name string) ([]byte, error) {
	if file := os.Getenv(name + "_FILE"); file != "" {
		return os.ReadFile(file)
	}
	return []byte(os.Getenv(name)), nil
}

// clearPlace leaves an empty folder at target, or room for a file.
func clearPlace(target string, asFolder bool, hidden string) (restore func() error, err error) {
	info, err := os.Lstat(target)
	switch {
	case target == "/":
		return nil, errors.New("that would hide the whole image")
	case err != nil:
		return makePlace(target, asFolder)
	case asFolder && !info.IsDir():
		return nil, syscall.ENOTDIR
	case info.IsDir() && !asFolder:
		return nil, syscall.EISDIR
	case !asFolder:
		return func() error { return errors.Join(os.RemoveAll(target), moveContents(hidden, path.Dir(target))) },
			errors.Join(os.MkdirAll(hidden, 0o700), move(path.Dir(target), path.Base(target), hidden))
	}
	// The folder itself stays, since it may be a mount.
	return func() error {
		return errors.Join(os.MkdirAll(target, 0o755), removeContents(target), moveContents(hidden, target), attributesOf(info).set(target))
	}, moveContents(target, hidden)
}

func makePlace(target string, asFolder bool) (restore func() error, err error) {
	folder := target
	if !asFolder {
		folder = path.Dir(target)
	}
	made, err := makeFolders(folder, nil)
	return func() error {
		err := os.RemoveAll(target)
		// One stays if the command has put something else in it.
		for _, folder := range slices.Backward(made) {
			_ = os.Remove(folder)
		}
		return err
	}, err
}

// moveContents takes a missing folder for an empty one.
func moveContents(from, to string) error {
	entries, err := os.ReadDir(from)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && len(entries) == 0) {
		return nil
	}
	if err := errors.Join(err, os.MkdirAll(to, 0o700)); err != nil {
		return err
	}
	for _, entry := range entries {
		if err := move(from, entry.Name(), to); err != nil {
			return err
		}
	}
	return nil
}

// move copies where it has to, since some backends mount each of the root's folders by itself.
func move(from, name, to string) error {
	if err := os.Rename(path.Join(from, name), path.Join(to, name)); !errors.Is(err, syscall.EXDEV) {
		return err
	}
	reader, writer := io.Pipe()
	defer reader.Close()
	go func() {
		writer.CloseWithError(Tree{Root: from, KeepsOwners: true}.pack(Selection{Patterns: []string{name}, Parents: true, Literal: true}, writer))
	}()
	if err := (&Copy{Destination: to}).perform(reader); err != nil {
		return err
	}
	return os.RemoveAll(path.Join(from, name))
}

func removeContents(folder string) error {
	entries, err := os.ReadDir(folder)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(path.Join(folder, entry.Name())))
	}
	return err
}
