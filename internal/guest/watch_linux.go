package guest

import (
	"context"
	"encoding/binary"
	"io/fs"
	"maps"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/pkg/api"
)

const watchedEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ATTRIB | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

var watchEventKinds = map[uint32]api.Happening{
	unix.IN_CREATE: api.Created, unix.IN_MOVED_TO: api.Created, unix.IN_MODIFY: api.Written,
	unix.IN_DELETE: api.Removed, unix.IN_MOVED_FROM: api.MovedAway, unix.IN_ATTRIB: api.Changed,
}

type watcher struct {
	*call
	names      describer
	root       string
	descriptor int
	// folders has the name below root for each of inotify's watches.
	folders map[int32]string
	// staged is the guest's own temporary file that was last moved, and cookie that move's.
	staged string
	cookie uint32
}

func (g *guest) watch(c *call, root string) error {
	if !c.view.showsTarget(root) {
		return errClosedToViewers
	}
	descriptor, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(descriptor), "inotify")
	defer events.Close()
	defer context.AfterFunc(c.ctx, func() { _ = events.SetReadDeadline(longAgo) })()
	w := &watcher{call: c, names: newDescriber(), root: root, descriptor: descriptor, folders: map[int32]string{}}
	if err := w.add(".", false); err != nil {
		return err
	}
	if err := c.replies.WriteJSON(frame.Data, api.FileEvent{What: api.Watching}); err != nil {
		return err
	}
	for buffer := make([]byte, 16<<10); len(w.folders) > 0; {
		count, err := events.Read(buffer)
		for rest := buffer[:count]; err == nil && len(rest) >= unix.SizeofInotifyEvent; {
			word := func(index int) uint32 { return binary.NativeEndian.Uint32(rest[4*index:]) }
			end := unix.SizeofInotifyEvent + int(word(3))
			err = w.handle(int32(word(0)), word(1), word(2), strings.TrimRight(string(rest[unix.SizeofInotifyEvent:end]), "\x00"))
			rest = rest[end:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// add watches a folder. What is in a new one already may have come before its watch, so is announced.
func (w *watcher) add(name string, isNew bool) error {
	if !w.view.showsTarget(w.root + "/" + name) {
		return nil
	}
	watch, err := unix.InotifyAddWatch(w.descriptor, w.root+"/"+name, watchedEvents)
	if err != nil {
		if name != "." && isAny(err, fs.ErrNotExist, fs.ErrPermission, unix.ENOTDIR) {
			return nil
		}
		return err
	}
	if w.folders[int32(watch)] = name; !w.Recursive {
		return nil
	}
	found, _ := os.ReadDir(w.root + "/" + name)
	for _, item := range found {
		inner := path.Join(name, item.Name())
		switch {
		case isStaged(item.Name()):
			continue
		case isNew && item.IsDir():
			err = w.send(inner, api.Created)
		case isNew:
			err = w.send(inner, api.Created, api.Written)
		}
		if err == nil && item.IsDir() {
			err = w.add(inner, isNew)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher) handle(watch int32, mask, cookie uint32, base string) error {
	folder, known := w.folders[watch]
	name, what := path.Join(folder, base), watchEventKinds[mask&^unix.IN_ISDIR]
	switch {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return api.Errorf(api.CodeOutputGone, "changes came faster than they were read, and some are lost")
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, watch)
		return nil
	case !known || base == "" || what == "":
		return nil
	case isStaged(base):
		if what == api.MovedAway {
			w.staged, w.cookie = base, cookie
		}
		return nil
	case mask&unix.IN_MOVED_TO != 0 && cookie == w.cookie && strings.HasPrefix(w.staged, freshPrefix):
		return w.send(name, api.Created, api.Written)
	case mask&unix.IN_MOVED_TO != 0 && cookie == w.cookie:
		return w.send(name, api.Written)
	case mask&unix.IN_ISDIR == 0 || !w.Recursive:
	case what == api.Created:
		if err := w.send(name, what); err != nil {
			return err
		}
		return w.add(name, true)
	case what == api.MovedAway:
		maps.DeleteFunc(w.folders, func(watch int32, below string) bool {
			gone := strings.HasPrefix(below+"/", name+"/")
			if gone {
				_, _ = unix.InotifyRmWatch(w.descriptor, uint32(watch))
			}
			return gone
		})
	}
	return w.send(name, what)
}

func isStaged(name string) bool { return strings.HasPrefix(name, stagedPrefix) }

func (w *watcher) send(name string, happened ...api.Happening) error {
	event := api.FileEvent{Name: name}
	if entry, err := w.names.describe(w.root+"/"+name, path.Join(string(w.Path), name)); err == nil && happened[0] != api.Removed && happened[0] != api.MovedAway {
		event.Entry = &entry
	}
	for _, event.What = range happened {
		if err := w.replies.WriteJSON(frame.Data, event); err != nil {
			return err
		}
	}
	return nil
}
