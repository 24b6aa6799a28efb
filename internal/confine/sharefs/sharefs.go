// Package sharefs shows host folders in a microVM: a FUSE file system in the guest calls a
// stateless, path-based server on the host.
//
// State: node ids, paths and open files are known only to the guest, whose memory may be
// snapshotted and cloned. The host may restart at any time. The guest then dials again and sends
// the request once more, marked as a repeat, and the host tells from the files themselves whether
// the first one took effect.
//
// Ordering: a connection carries one request at a time, and requests on different connections are
// not ordered. A rename or a removal waits for its mount's other requests and holds back new ones,
// so that no path changes under a request. A write has reached the host when it returns, and an
// open sees everything written before it. Otherwise the changes of others show within cacheTime.
//
// Back-pressure: a client has at most maxConnections requests under way, each of at most maxFrame
// bytes. The rest wait, as everything does while there is no host, and so do the programs that
// made them. The host queues nothing.
//
// Owners: a guest's owners and set-id bits never become real on the host, which keeps them in an
// extended attribute. The guest's kernel alone checks permissions, so owners set apart the users of
// a sandbox, and not the sandboxes that share a volume.
//
// The FUSE protocol is spoken here, and not through hanwen/go-fuse, because of order. The kernel does
// not wait for the answer to a close, so the next unlink finds the file closed only if one reader takes
// both in turn. go-fuse 2.12.1 reads with several, each a thread that blocks, and its interface for a
// reader of one's own is experimental. Its cost would be small, but paid by the guest of every sandbox,
// VM or not: 0.3 MB of program, 0.2 MB of resident memory, and 0.2 ms of CPU on a start of 2.3 ms.
package sharefs

// Share is what the host offers under one index.
type Share struct {
	// Path is a folder, or one regular file if the share is not writable.
	Path     string
	Writable bool
	// Volume says that guests wrote the folder, so that it shows their owners and set-id bits even
	// if the share is not writable.
	Volume bool
	// Quota bounds the bytes on disk, unless it is nil.
	Quota *Quota
}

// Mount says where and how a guest shows a share.
type Mount struct {
	// Share is an index into the host's list.
	Share int
	// Target exists already: a file if IsFile, or else a folder.
	Target           string
	IsFile, ReadOnly bool
	// Volume makes set-id bits count even if the mount is read-only.
	Volume bool
	// User and Group are the sandbox's own. They own every file that has no other owner.
	User, Group int
}
