// Package node runs sandboxes on one backend: it is everything around a driver.Driver that is the
// same for all backends. Run takes the scheduler's commands from the log, reports what happens, sends
// heartbeats, keeps a warm pool, serves the gateway's calls, and adopts sandboxes after a restart.
//
// Each sandbox has one goroutine, which takes it through the states in state.go. The work of each
// state is done by the sandbox's parts, which are small types with a file and a lock each:
//
//	starter       fetches the files, and claims an instance from the pool
//	recordFile    what a restarted node needs to know
//	guestConn     the connection to the guest
//	jobOutput     copies the job's output to its log, and stores it at the end
//	executions    follows the other commands, and says which limit ended one
//	freezer       pauses the commands, on request or for a snapshot
//	hibernation   moves a paused sandbox's memory to a file, and back
//	snapshotter   takes snapshots, one after another
//	migration     waits for a quiet moment, and keeps calls out after it
//	saver         saves the work in git's form, and pushes it
package node
