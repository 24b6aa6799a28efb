package main

import (
	"net"
	"os"
	"syscall"
	"time"

	"godel.dev/godel/internal/confine/jail"
	"godel.dev/godel/internal/guest"
	"godel.dev/godel/internal/guest/vminit"
	"godel.dev/godel/internal/wire/vmwire"
	"godel.dev/godel/pkg/api"
)

func runAsInit() {
	if os.Getpid() == 1 {
		vminit.Main()
	}
}

// listenInVM also has each command's work reach the disk, which outlives a monitor that is killed.
func listenInVM(link string, config *guest.Config) (net.Listener, error) {
	began := time.Now()
	config.KeyOf, config.KeepsHeap, config.Settle = vmwire.TakeKey, true, func() {
		// The first write anywhere in an overlay changes its top folder. Until then there is no work.
		var top syscall.Stat_t
		if syscall.Stat(api.Workspace, &top) != nil || !time.Unix(top.Ctim.Unix()).Before(began) {
			syscall.Sync()
		}
	}
	return vmwire.Listen(link, jail.ListenerFD, jail.ProcessLimitFD+1)
}
