package sharefs

import (
	"bytes"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cacheTime is how long the kernel may trust a name or a file's attributes. It does not remember
// missing names, so a new file shows at once.
const cacheTime = time.Second

// fileSystem answers the kernel's requests for one mount.
type fileSystem struct {
	Mount
	client *Client
	device int
	// live is set when the probe is over.
	live atomic.Bool
	// paths is held for reading while a path is in use, and for writing while one changes.
	paths sync.RWMutex
	nodes *nodeTable
	// changes counts this mount's own, each of which may outdate a listing.
	changes     atomic.Uint64
	listings    sync.Map // handle → *listing
	lastListing atomic.Uint64
}

func newFileSystem(client *Client, m Mount, device int) *fileSystem {
	return &fileSystem{Mount: m, client: client, device: device, nodes: newNodeTable(m.rootKind())}
}

// serve needs no bound on its goroutines: the kernel sends one request for each waiting thread, and
// a few in the background.
func (fs *fileSystem) serve() {
	device := os.NewFile(uintptr(fs.device), "/dev/fuse")
	defer device.Close()
	var answering sync.WaitGroup
	defer answering.Wait()
	buffer := make([]byte, maxData+blockSize)
	for {
		length, err := device.Read(buffer)
		if err != nil {
			return // The mount is gone.
		}
		header, body := cut[inHeader](buffer[:length])
		switch {
		case header.opcode == fuseInit:
			fs.reply(header, negotiate(body), nil)
		case header.opcode == fuseForget:
			lookups, _ := cut[uint64](body)
			fs.nodes.forget(header.node, lookups)
		case header.opcode == fuseBatchForget:
			for _, body = cut[uint64](body); len(body) > 0; {
				var one forgetOne
				one, body = cut[forgetOne](body)
				fs.nodes.forget(one.node, one.lookups)
			}
		case header.opcode == fuseRelease:
			// Counted right here, so that an unlink which follows a close finds the file closed.
			if n := fs.nodes.get(header.node); n != nil && fs.nodes.closed(n) {
				answering.Go(func() { fs.releaseHidden(n) })
			}
			fs.reply(header, nil, nil)
		case !fs.live.Load():
			out, err := fs.answerProbe(header)
			fs.reply(header, out, err)
		default:
			body := bytes.Clone(body)
			answering.Go(func() {
				out, err := fs.answer(header, body)
				fs.reply(header, out, err)
			})
		}
	}
}

// negotiate takes on the clearing of set-id bits, which the kernel would leave undone for an append
// and for an open that truncates.
func negotiate(body []byte) []byte {
	const wanted = initAsyncRead | initAtomicTruncate | initBigWrites | initAutoInvalidate | initReaddirplus |
		initParallelDirops | initMaxPages | initCacheSymlinks | initKillPrivV2
	in, _ := cut[initIn](body)
	return bytesOf(&initOut{
		major: fuseMajor, minor: fuseMinor, maxReadahead: in.maxReadahead, flags: in.flags & wanted,
		maxBackground: 32, congestionThreshold: 24,
		maxWrite: maxData, timeGranularity: 1, maxPages: uint16(maxData / os.Getpagesize()),
	})
}

func (fs *fileSystem) answer(header inHeader, body []byte) ([]byte, error) {
	n := fs.nodes.get(header.node)
	if n == nil {
		// Only an interrupt names no node. A request that may have reached the host cannot be taken back.
		return nil, unix.ENOSYS
	}
	switch header.opcode {
	case fuseUnlink:
		return nil, fs.remove(n, body, 0)
	case fuseRmdir:
		return nil, fs.remove(n, body, unix.AT_REMOVEDIR)
	case fuseRename:
		newParent, names := cut[uint64](body)
		return nil, fs.rename(n, rename2In{newParent: newParent}, names)
	case fuseRename2:
		in, names := cut[rename2In](body)
		return nil, fs.rename(n, in, names)
	case fuseWrite:
		return fs.write(n, body)
	}

	fs.paths.RLock()
	defer fs.paths.RUnlock()
	switch header.opcode {
	case fuseLookup:
		return fs.entry(fs.find(nameIn(n, body), request{op: opLookup}))
	case fuseGetattr:
		return fs.getattr(n)
	case fuseSetattr:
		return fs.setattr(n, body)
	case fuseReadlink:
		return fs.fetch(n, request{op: opReadlink})
	case fuseSymlink:
		target := unix.ByteSliceToString(skipText(body))
		return fs.entry(fs.add(header, nameIn(n, body), unix.S_IFLNK, target))
	case fuseMknod:
		in, base := cut[mknodIn](body)
		return fs.entry(fs.add(header, nameIn(n, base), in.mode, ""))
	case fuseMkdir:
		in, base := cut[mkdirIn](body)
		return fs.entry(fs.add(header, nameIn(n, base), unix.S_IFDIR|in.mode, ""))
	case fuseLink:
		return fs.link(n, body)
	case fuseCreate:
		return fs.create(header, n, body)
	case fuseOpen:
		return fs.open(n, body)
	case fuseRead:
		in, _ := cut[transferIn](body)
		return fs.fetch(n, request{op: opRead, offset: int64(in.offset), count: in.size})
	case fuseFsync, fuseFsyncdir:
		return fs.fetch(n, request{op: opSync})
	case fuseOpendir:
		return bytesOf(&openOut{handle: fs.lastListing.Add(1)}), nil
	case fuseReaddirplus:
		return fs.readFolder(n, body)
	case fuseReleasedir:
		handle, _ := cut[uint64](body)
		fs.listings.Delete(handle)
		return nil, nil
	case fuseStatfs:
		return fs.statfs()
	default:
		return nil, unix.ENOSYS
	}
}

func (fs *fileSystem) reply(to inHeader, body []byte, err error) {
	if err != nil {
		body = nil
	}
	fs.send(outHeader{status: -int32(errnoOf(err)), unique: to.unique}, body)
}

// invalidate drops a file's cached attributes, and its pages from offset on unless that is negative.
// Dropping pages waits for reads of them, so the caller must not hold paths then.
func (fs *fileSystem) invalidate(n *node, offset int64) {
	fs.send(outHeader{status: notifyInvalidateInode}, bytesOf(&invalidateInodeOut{node: n.id, offset: offset}))
}

// send fails only if the kernel no longer cares for the request, the file or the mount.
func (fs *fileSystem) send(header outHeader, body []byte) {
	header.length = uint32(int(unsafe.Sizeof(header)) + len(body))
	_, _ = unix.Writev(fs.device, [][]byte{bytesOf(&header), body})
}

func (fs *fileSystem) call(r request) (*decoder, error) {
	r.share = fs.Share
	if r.op.writes() {
		defer fs.changes.Add(1)
	}
	return fs.client.call(r)
}

// callFor tries each name of a file, since others may have taken some of them away.
func (fs *fileSystem) callFor(n *node, r request) (*decoder, error) {
	var paths []string
	paths, r.identity = fs.nodes.locate(n)
	for _, r.path = range paths {
		if reply, err := fs.call(r); errnoOf(err) != unix.ESTALE {
			return reply, err
		}
	}
	return nil, unix.ESTALE
}

func (fs *fileSystem) fetch(n *node, r request) ([]byte, error) {
	reply, err := fs.callFor(n, r)
	if err != nil {
		return nil, err
	}
	return reply.bytes, nil
}

func (fs *fileSystem) statfs() ([]byte, error) {
	reply, err := fs.call(request{op: opSpace})
	if err != nil {
		return nil, err
	}
	out := statfsOut{
		blocks: reply.number() / blockSize, free: reply.number() / blockSize, available: reply.number() / blockSize,
		files: reply.number(), freeFiles: reply.number(),
		blockSize: blockSize, fragmentSize: blockSize, maxName: unix.NAME_MAX,
	}
	return bytesOf(&out), reply.err
}

func nameIn(parent *node, message []byte) name { return name{parent, unix.ByteSliceToString(message)} }

func skipText(message []byte) []byte {
	_, rest, _ := bytes.Cut(message, []byte{0})
	return rest
}

// unique differs even between clones of a guest, which Go's own random numbers would not.
func unique() uint64 {
	var random uint64
	_, _ = unix.Getrandom(bytesOf(&random), unix.GRND_INSECURE)
	return random ^ uint64(time.Now().UnixNano())
}
