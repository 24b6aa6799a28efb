package api

import "time"

// DefaultTeam is the local administrator's team.
const DefaultTeam = "default"

// Workspace is where a sandbox's checkout is and its commands start.
const Workspace = "/workspace"

// Retention is how long an ended sandbox's record, files and job output are kept. For one with changed
// work it counts from the pull.
const Retention = 7 * 24 * time.Hour

// State is a step in a sandbox's life.
type State string

// The states, in the only order in which a generation passes through them, but that a paused
// sandbox can run again.
const (
	Queued   State = "queued"
	Starting State = "starting"
	Running  State = "running"
	Paused   State = "paused"
	Stopping State = "stopping"
	Stopped  State = "stopped"
	Failed   State = "failed"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == Stopped || s == Failed }

// Reason says why a sandbox is in its state, or why a command ended. Reasons are stable.
type Reason string

// The reasons.
const (
	ReasonNoCapacity    Reason = "waiting_for_capacity"
	ReasonNoNode        Reason = "waiting_for_node"
	ReasonNoQuota       Reason = "waiting_for_quota"
	ReasonNoBudget      Reason = "budget_exhausted"
	ReasonNoSnapshot    Reason = "waiting_for_snapshot"
	ReasonAwaitsRestart Reason = "waiting_for_restart"
	ReasonRetrying      Reason = "retrying"
	ReasonBreakerOpen   Reason = "breaker_open"
	ReasonUnhealthy     Reason = "unhealthy"
	ReasonIdle          Reason = "idle"
	ReasonRequested     Reason = "requested"
	ReasonFinished      Reason = "finished"
	ReasonExpired       Reason = "ttl_expired"
	ReasonStartFailed   Reason = "start_failed"
	ReasonStartTimeout  Reason = "start_timeout"
	ReasonSaveFailed    Reason = "save_failed"
	ReasonDiscarded     Reason = "discarded"
	ReasonLost          Reason = "lost"
	ReasonKernelPanic   Reason = "kernel_panic"
	ReasonGuestHung     Reason = "guest_hung"
	ReasonMonitorDied   Reason = "monitor_died"
	ReasonTimeout       Reason = "timeout"
	ReasonCanceled      Reason = "canceled"
	ReasonOutOfMemory   Reason = "out_of_memory"
	ReasonProcessLimit  Reason = "process_limit"
	ReasonDiskLimit     Reason = "disk_limit"
	ReasonDiskFull      Reason = "disk_full"
)

// Isolation is how strongly a sandbox is kept from its host.
type Isolation string

// The isolation levels, weakest first.
const (
	IsolationNone    Isolation = "none"
	IsolationProcess Isolation = "process"
	IsolationVM      Isolation = "vm"
)

var isolationRanks = map[Isolation]int{IsolationNone: 1, IsolationProcess: 2, IsolationVM: 3}

// Known reports whether i is one of the levels.
func (i Isolation) Known() bool { return isolationRanks[i] > 0 }

// AtLeast reports whether i is as strong as floor.
func (i Isolation) AtLeast(floor Isolation) bool { return isolationRanks[i] >= isolationRanks[floor] }

// Resources are a sandbox's limits. In a request, zero means the default.
type Resources struct {
	CPU    CPU  `json:"cpu,omitempty"`
	Memory Size `json:"memory,omitempty"`
	Disk   Size `json:"disk,omitempty"`
	// Pids bounds processes and threads together.
	Pids int `json:"pids,omitempty"`
}

// DefaultResources are the limits of a sandbox that asks for none.
var DefaultResources = Resources{CPU: Core, Memory: 2 * GiB, Disk: 10 * GiB, Pids: 2048}

// Enforcement says how a node holds a sandbox to one limit.
type Enforcement string

// The kinds of enforcement.
const (
	// Enforced limits cannot be passed: the kernel applies them.
	Enforced Enforcement = "enforced"
	// Monitored limits are measured; commands are killed shortly after they pass one.
	Monitored Enforcement = "monitored"
	// Unenforced limits only count towards the node's capacity.
	Unenforced Enforcement = "unenforced"
)

// Limits says how each of the Resources is enforced.
type Limits struct {
	CPU    Enforcement `json:"cpu"`
	Memory Enforcement `json:"memory"`
	Disk   Enforcement `json:"disk"`
	Pids   Enforcement `json:"pids"`
}

// Sandbox is all that is known about one sandbox. Every sandbox fact carries it whole.
type Sandbox struct {
	ID         string    `json:"id"`
	Team       string    `json:"team"`
	State      State     `json:"state"`
	Reason     Reason    `json:"reason"`
	Backend    string    `json:"backend"`
	Isolation  Isolation `json:"isolation"`
	Generation int       `json:"generation"`
	// Name stands for ID, also after the end, until another sandbox of the team takes it.
	Name string `json:"name,omitempty"`
	// Organisation and Member are whose it is, beside Team.
	Organisation string `json:"organisation"`
	Member       string `json:"member"`
	Priority     int    `json:"priority,omitempty"`
	// Queue is only in the gateway's answers about a queued sandbox.
	Queue   *QueuePlace       `json:"queue,omitempty"`
	Node    string            `json:"node,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Command []string          `json:"command,omitempty"`
	// CommandEntry is set if Command is only the beginning of a long one. It is the log entry with all of it.
	CommandEntry uint64 `json:"command_entry,omitempty"`
	Repo         string `json:"repo,omitempty"`
	Ref          string `json:"ref,omitempty"`
	Branch       string `json:"branch,omitempty"`
	// Template is NAME:VERSION, or empty for the default one.
	Template string   `json:"template,omitempty"`
	Volumes  []string `json:"volumes,omitempty"`
	// Allow has its own network rules and its template's.
	Allow   []string `json:"allow,omitempty"`
	Secrets []string `json:"secrets,omitempty"`
	// Headers, Notes, User, Nested and OnExpiry are as in its Spawn. Facts and lists leave out the headers' values.
	Headers  []Header          `json:"headers,omitempty"`
	Notes    map[string]string `json:"notes,omitempty"`
	User     string            `json:"user,omitempty"`
	Nested   bool              `json:"nested,omitempty"`
	OnExpiry OnExpiry          `json:"on_expiry,omitempty"`
	// HostAccess says that it has host paths, or network rules beyond the internet. Only a caller with the host grant can enter it.
	HostAccess bool `json:"host_access,omitempty"`
	// From is the snapshot that this generation started from, and Parent the sandbox that it is a fork of.
	From   string `json:"from,omitempty"`
	Parent string `json:"parent,omitempty"`
	// ForkIndex is a fork's place among those of its request or its batch, from 0. TaskCount is that batch's size.
	ForkIndex *int `json:"fork_index,omitempty"`
	TaskCount int  `json:"task_count,omitempty"`
	// Attempt counts, from 1, the runs of a fork with a command. Each is a sandbox: RetryOf is the one before and
	// RetriedAs the next. RetriesLeft is how many more follow by themselves while they fail.
	Attempt     int    `json:"attempt,omitempty"`
	RetryOf     string `json:"retry_of,omitempty"`
	RetriedAs   string `json:"retried_as,omitempty"`
	RetriesLeft int    `json:"retries_left,omitempty"`
	// Snapshot has its files as of its end, or of its last checkpoint or pause, or from before its last restore.
	Snapshot string `json:"snapshot,omitempty"`
	// Commit is what the workspace started from.
	Commit    string    `json:"commit,omitempty"`
	Resources Resources `json:"resources"`
	Limits    Limits    `json:"limits,omitzero"`
	// Monitor is its node's, for a VM.
	Monitor string `json:"monitor,omitempty"`
	// Instance is the name under which its node's driver has its processes and files.
	Instance string `json:"instance,omitempty"`
	// Warnings say what its start could not do as asked, and why, such as a submodule that is not filled.
	// The answer to a spawn also names each bound secret that no rule lets out.
	Warnings []string `json:"warnings,omitempty"`
	// Warm says that the sandbox came from the warm pool.
	Warm      bool      `json:"warm,omitempty"`
	CreatedAt time.Time `json:"created_at"`
	StartedAt time.Time `json:"started_at,omitzero"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	EndedAt   time.Time `json:"ended_at,omitzero"`
	// LastAlive is when a sandbox that was lost with its host was last known to run.
	LastAlive time.Time `json:"last_alive,omitzero"`
	Error     *Error    `json:"error,omitempty"`
	// Failed is the server's HasFailed.
	Failed bool `json:"failed,omitempty"`
	// Restart and CheckpointInterval are its Upkeep's, and Restarts counts those that it has had.
	Restart            RestartPolicy `json:"restart,omitempty"`
	Restarts           int           `json:"restarts,omitempty"`
	CheckpointInterval Duration      `json:"checkpoint_interval,omitempty"`
	// Health is what its probes say, and HealthCause why it is unhealthy.
	Health      Condition `json:"health,omitempty"`
	HealthCause string    `json:"health_cause,omitempty"`
	// Previous is the last generation that ended by itself, or failed to start.
	Previous  *Ending    `json:"previous,omitempty"`
	Migration *Migration `json:"migration,omitempty"`
	// Work is set once the workspace has been saved.
	Work *Work `json:"work,omitempty"`
	// JobResult is set once a job has ended.
	*JobResult
}

// QueuePlace is where a sandbox waits, and for what.
type QueuePlace struct {
	// Position counts from 1 in its team's queue.
	Position int    `json:"position"`
	Waiting  string `json:"waiting_for"`
}

// IsJob reports whether the sandbox ends with a command of its own.
func (s *Sandbox) IsJob() bool { return len(s.Command) > 0 }

// HasFailed is the one definition of failure. A sandbox that has ended has failed if Godel could not run it, save it
// or push its work, if its job exited with another code than 0, or if a limit or a timeout ended that job.
func (s *Sandbox) HasFailed() bool {
	switch {
	case s.State != Stopped:
		return s.State == Failed
	case s.Work != nil && s.Work.PushError != "":
		return true
	}
	return s.JobResult != nil && (s.ExitCode != 0 || (s.Reason != ReasonFinished && s.Reason != ReasonRequested))
}

// StartError is why a sandbox ended without having run, or nil.
func (s *Sandbox) StartError() error {
	switch {
	case !s.State.Ended() || !s.StartedAt.IsZero() || (s.Restarts > 0 && s.Error == nil):
		return nil
	case s.Error != nil:
		return s.Error
	}
	return Errorf(CodeNotRunning, "sandbox %s was stopped before it started", s.ID)
}

// MaxInlineSize is the longest command that facts and lists carry whole.
const MaxInlineSize = 2 * KiB

// TailSize is how much of each stream a JobResult carries.
const TailSize = 16 * KiB

// JobResult is how a job's command ended.
type JobResult struct {
	ExitCode int    `json:"exit_code"`
	Signal   string `json:"signal,omitempty"`
	// Stdout and Stderr are the last TailSize bytes, with invalid UTF-8 replaced.
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	Output Output `json:"output"`
}

// Output refers to all that a job printed, byte for byte.
type Output struct {
	// Path is the gateway route that serves it.
	Path        string `json:"path"`
	StdoutBytes int64  `json:"stdout_bytes"`
	StderrBytes int64  `json:"stderr_bytes"`
}

// LogsPath is the gateway route of a job's output.
func LogsPath(sandboxID string) string { return "/v1/sandboxes/" + sandboxID + "/logs" }

// Node is a driver process as the scheduler knows it.
type Node struct {
	Name    string `json:"name"`
	Backend string `json:"backend"`
	// Address is the URL of the node's data listener.
	Address      string       `json:"address"`
	Capabilities Capabilities `json:"capabilities"`
	Capacity     Capacity     `json:"capacity"`
	// Pressure says why the node takes no new sandboxes for now.
	Pressure string `json:"pressure,omitempty"`
	// Silent says that its heartbeats have stopped.
	Silent bool `json:"silent,omitempty"`
	// LastHeard is set with Silent.
	LastHeard time.Time `json:"last_heard,omitzero"`
	// Lost says that it has been silent for so long that its sandboxes restart elsewhere.
	Lost bool `json:"lost,omitempty"`
	// Draining is only in the gateway's answers.
	Draining bool `json:"draining,omitempty"`
}

// Capabilities are what a driver can do on its host.
type Capabilities struct {
	// Isolations lists the levels on offer, with how limits hold at each.
	Isolations map[Isolation]Limits `json:"isolations"`
	// Missing gives the cause and the remedy for a level that the backend has but this host lacks.
	Missing map[Isolation]string `json:"missing,omitempty"`
	// LimitsAdvice says why some limits are unenforced here, and how to get them.
	LimitsAdvice string `json:"limits_advice,omitempty"`
	// Pause says that a sandbox's commands can be held still.
	Pause bool `json:"pause,omitempty"`
	// Mounts says that host folders and tools can be shown in a sandbox.
	Mounts bool `json:"mounts,omitempty"`
	// Snapshots says that a sandbox's files can be saved, and a sandbox started from saved ones.
	Snapshots bool `json:"snapshots,omitempty"`
	// Images and Volumes say that, above isolation none, a sandbox can have an image's root, and volumes.
	Images  bool `json:"images,omitempty"`
	Volumes bool `json:"volumes,omitempty"`
	// Memory says that snapshots hold running processes, and that a paused sandbox takes no memory.
	Memory bool `json:"memory,omitempty"`
	// Users says that commands can become other users, with sudo or an Exec's User. UsersAdvice says
	// how to get that on a host that lacks it.
	Users       bool   `json:"users,omitempty"`
	UsersAdvice string `json:"users_advice,omitempty"`
	// Nesting says when commands may make namespaces of their own. It is empty if they never may.
	Nesting Nesting `json:"nesting,omitempty"`
	// Monitor says what runs the sandboxes, if they are VMs.
	Monitor string `json:"monitor,omitempty"`
	// Defaults come before DefaultResources.
	Defaults Resources `json:"defaults,omitzero"`
	// Largest are the highest limits that one sandbox may have, which is what the host has. Zero is no bound.
	Largest Resources `json:"largest,omitzero"`
}

// Nesting is how a backend meets a Spawn's Nested.
type Nesting string

// The kinds.
const (
	// NestingOnRequest is for sandboxes that share their host's kernel.
	NestingOnRequest Nesting = "on_request"
	NestingAlways    Nesting = "always"
)

// DefaultResources are the limits of a sandbox that asks for none and can only run on such a node.
func (c *Capabilities) DefaultResources() Resources { return c.Defaults.Or(DefaultResources) }

// Capacity is how much a node admits.
type Capacity struct {
	Sandboxes int `json:"sandboxes"`
	// CPU and Memory bound the sums of the sandboxes' limits, overcommitment included.
	CPU    CPU  `json:"cpu"`
	Memory Size `json:"memory"`
}
