package guest

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"strings"
	"syscall"
	"time"

	"godel.dev/godel/internal/base/frame"
	"godel.dev/godel/internal/wire/guestwire"
	"godel.dev/godel/pkg/api"
)

// maxMessage bounds an error, which may quote a caller's value of any length.
const maxMessage = 4 << 10

// longAgo is a deadline that interrupts whatever is waiting.
var longAgo = time.Unix(1, 0)

// call is one request and its stream.
type call struct {
	guestwire.Request
	// ctx ends when the caller has gone. An upload learns that by reading instead.
	ctx     context.Context
	upload  *upload
	replies *frame.Writer
	// awaitHangUp ends ctx once the caller has gone. An upload may call it when it has read its data.
	awaitHangUp func()
	// exited says that the reply has ended in a frame.Exit.
	exited  bool
	session *guestwire.Session
	// dialed is handed over after the reply.
	dialed *net.TCPConn
	// view is nil unless the call is a viewer's.
	view *view
}

type operation struct {
	serve func(*guest, *call) error
	// keepsStream says that the caller sends more than its request.
	uploads, keepsStream bool
	writes               bool
	// stages says that the upload goes to temporary files, which must not outlast a KillAll.
	stages bool
}

var operations = map[guestwire.Operation]operation{
	guestwire.OpClaim:     {serve: (*guest).claim},
	guestwire.OpExec:      {serve: (*guest).exec},
	guestwire.OpExecAs:    {serve: (*guest).exec},
	guestwire.OpTool:      {serve: (*guest).tool},
	guestwire.OpFedTool:   {serve: (*guest).toolWithStdin, uploads: true, stages: true},
	guestwire.OpAttach:    {serve: onProcess((*guest).attach)},
	guestwire.OpTerminal:  {serve: onProcess((*guest).attachTerminal)},
	guestwire.OpWait:      {serve: onProcess((*guest).wait)},
	guestwire.OpStdin:     {serve: onProcess((*guest).stdin), uploads: true},
	guestwire.OpSignal:    {serve: (*guest).signal},
	guestwire.OpResize:    {serve: onProcess((*guest).resize)},
	guestwire.OpCancel:    {serve: onProcess((*guest).cancel)},
	guestwire.OpAbandon:   {serve: onProcess((*guest).abandon)},
	guestwire.OpProcesses: {serve: (*guest).list},
	guestwire.OpKillAll:   {serve: (*guest).killAll},
	guestwire.OpReadFile:  {serve: onPath("read", (*guest).readFile)},
	guestwire.OpReadTree:  {serve: onPath("read", (*guest).readTree)},
	guestwire.OpWriteFile: {serve: onPath("write", (*guest).writeFile), uploads: true, writes: true, stages: true},
	guestwire.OpWriteTree: {serve: onPath("write", (*guest).writeTree), uploads: true, writes: true, stages: true},
	guestwire.OpRemove:    {serve: (*guest).remove, writes: true},

	guestwire.OpStat:       {serve: onPath("find", (*guest).stat)},
	guestwire.OpList:       {serve: onPath("list", (*guest).listFolder)},
	guestwire.OpWatch:      {serve: onPath("watch", (*guest).watch)},
	guestwire.OpChange:     {serve: onPath("change", (*guest).changeEntry), writes: true},
	guestwire.OpMakeFolder: {serve: onPath("make", (*guest).makeFolder), writes: true},
	guestwire.OpMove:       {serve: onPath("move", (*guest).move), writes: true},
	guestwire.OpDelete:     {serve: onPath("remove", (*guest).deleteEntry), writes: true},
	guestwire.OpSample:     {serve: (*guest).sample},

	guestwire.OpSystemProcesses: {serve: (*guest).listSystemProcesses},

	guestwire.OpRestTimeouts: {serve: restTimeouts(true)},
	guestwire.OpRunTimeouts:  {serve: restTimeouts(false)},

	guestwire.OpWritePrivate: {serve: (*guest).writePrivate, uploads: true},
	guestwire.OpEgress:       {serve: (*guest).adoptEgress},
	guestwire.OpTell:         {serve: (*guest).notify},
	guestwire.OpDial:         {serve: (*guest).dial, keepsStream: true},
}

func (g *guest) serveCall(session *guestwire.Session, stream net.Conn) {
	defer stream.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	c := &call{ctx: ctx, replies: frame.NewWriter(stream), session: session}
	if err := g.dispatch(c, stream, cancel); err != nil {
		_ = c.replies.WriteJSON(frame.Error, describe(err))
	} else if !c.exited {
		_ = c.replies.Write(frame.End, nil)
	}
	if c.dialed != nil {
		session.Hand(stream, c.dialed)
	}
}

func (g *guest) dispatch(c *call, stream net.Conn, cancel func()) error {
	kind, header, err := frame.NewReader(stream).Next()
	if err != nil {
		return err
	}
	if kind != frame.Header || json.Unmarshal(header, &c.Request) != nil {
		return api.Errorf(api.CodeInvalid, "the call does not start with a request")
	}
	if c.Operation == guestwire.OpView && c.View != nil && c.View.Operation.IsViewable() {
		c.Operation, c.view = c.View.Operation, g.newView(c.View)
	}
	operation, known := operations[c.Operation]
	if !known {
		return api.Errorf(api.CodeUnsupported, "this sandbox's guest is too old for %q: replace the sandbox", c.Operation)
	}
	if c.TakesSockets {
		c.session.PeerTakesSockets.Store(true)
	}
	// A first collection costs more memory than a guest that was only claimed has to give back.
	if c.Operation != guestwire.OpClaim {
		g.memory.used()
		defer g.memory.used()
	}
	c.awaitHangUp = func() {
		// The caller sends nothing more, so this returns when it closes the stream. To yamux
		// that is a half-close, which would leave a write waiting for its window for ever.
		_, _ = stream.Read(make([]byte, 1))
		_ = stream.SetWriteDeadline(longAgo)
		cancel()
	}
	if operation.uploads {
		c.upload = newUpload(stream)
	} else if !operation.keepsStream {
		go c.awaitHangUp()
	}
	if operation.stages {
		g.staging.add(c.upload)
		defer g.staging.remove(c.upload)
	}
	if operation.writes {
		defer g.settle()
	}
	return operation.serve(g, c)
}

func (c *call) sendExit(exit api.Exit) error {
	c.exited = true
	return c.replies.WriteJSON(frame.Exit, exit)
}

// describe gives an error the code that its cause deserves.
func describe(err error) *api.Error {
	described := api.AsError(err)
	if described.Code == api.CodeInternal {
		described = api.Errorf(codeOf(err), "%s", described.Message)
	}
	if len(described.Message) > maxMessage {
		// The cause is at the end.
		described.Message = strings.ToValidUTF8(described.Message[:maxMessage/2]+"…"+
			described.Message[len(described.Message)-maxMessage/2:], "")
	}
	return described
}

func codeOf(err error) api.Code {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return api.CodeNotFound
	case isAny(err, fs.ErrPermission, syscall.EROFS):
		return api.CodeForbidden
	case isExhaustion(err):
		return api.CodeExhausted
	case isAny(err, syscall.ENOTDIR, syscall.EISDIR, syscall.ELOOP, syscall.ENAMETOOLONG, syscall.EINVAL):
		return api.CodeInvalid
	case isAny(err, fs.ErrExist, syscall.EBUSY):
		return api.CodeConflict
	}
	return api.CodeInternal
}

func isExhaustion(err error) bool {
	return isAny(err, syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.EMFILE, syscall.ENFILE,
		syscall.ENOMEM, syscall.ENOBUFS)
}

func isAny(err error, targets ...error) bool {
	for _, target := range targets {
		if errors.Is(err, target) {
			return true
		}
	}
	return false
}
