package node

import (
	"context"
	"time"

	"godel.dev/godel/internal/node/guestclient"
	"godel.dev/godel/pkg/api"
)

// workingShare of one core is more than a server or a file watcher uses while it waits.
const workingShare = 0.01

// activity is what a sandbox's processes had done by one moment. It rests on the guest's word, which
// can only keep the sandbox running, as any command can.
type activity struct {
	at        time.Time
	processes map[int]api.SystemProcess
	// traffic is what has passed the proxy.
	traffic int64
}

// measureActivity finds no processes if the guest does not answer.
func (s *sandbox) measureActivity(ctx context.Context, guest *guestclient.Client) activity {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	listed, _ := guest.SystemProcesses(ctx)
	measured := activity{at: time.Now(), processes: map[int]api.SystemProcess{}}
	for _, process := range listed {
		measured.processes[process.PID] = process
	}
	if proxy := s.network.opened.Load(); proxy != nil {
		received, sent := proxy.Traffic()
		measured.traffic = received + sent
	}
	return measured
}

// showsWorkSince reports whether the processes have computed, started another, written to disk or used the network.
func (a activity) showsWorkSince(before activity) bool {
	var cpuSeconds float64
	for pid, process := range a.processes {
		earlier, existed := before.processes[pid]
		if !existed || process.DiskWrittenBytes > earlier.DiskWrittenBytes {
			return true
		}
		cpuSeconds += process.CPUSeconds - earlier.CPUSeconds
	}
	return a.traffic != before.traffic || cpuSeconds > workingShare*a.at.Sub(before.at).Seconds()
}
