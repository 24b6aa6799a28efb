// Package fsmonitor tells git which files of a workspace on an overlay may have changed, so that a commit
// need not look at all the others. It is the hook of githooks(5), version 2, and watches nothing.
//
// An overlay copies a folder up before anything below it is written, which gives the folder a new change
// time. So nothing has changed below a folder that is older than the checkout's index.
package fsmonitor

import (
	"encoding/binary"
	"fmt"
	"time"
)

const (
	// Mount is where a sandbox has the files Config and Program. Git ignores the include where it has not.
	Mount = "/run/godel/git"
	// Program is the name under which godel-guest is the hook.
	Program = "fsmonitor"
	// Config is the name of the file with Settings.
	Config = "config"

	// Settings make git call the hook. Threads and a check for garbage would each take longer than what is left to do.
	Settings = "[core]\n\tfsmonitor = " + Mount + "/" + Program + "\n\tfsmonitorHookVersion = 2\n\tpreloadIndex = false\n[maintenance]\n\tauto = false\n"
	// Include makes a repository's configuration read them.
	Include = "[include]\n\tpath = " + Mount + "/" + Config + "\n"

	// MinFiles is the size of a checkout from which the hook saves more time than its start takes.
	MinFiles = 1000

	// clockTick is how far the times of files may lag.
	clockTick = 10 * time.Millisecond

	// tokenFormat has a time before which no folder was copied up.
	tokenFormat = "godel:%d"
)

// Extension returns the end of an index, which says that all of its files were unchanged at that time.
func Extension(at time.Time) []byte {
	const version = 2
	content := fmt.Appendf(binary.BigEndian.AppendUint32(nil, version), tokenFormat+"\x00", at.Add(-clockTick).UnixNano())
	// This is an EWAH bitmap of no bits: their number, the number of words, one word, and its position.
	noneChanged := [20]byte{7: 1}
	content = append(binary.BigEndian.AppendUint32(content, uint32(len(noneChanged))), noneChanged[:]...)
	return append(binary.BigEndian.AppendUint32([]byte("FSMN"), uint32(len(content))), content...)
}
