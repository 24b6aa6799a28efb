package api

import "strings"

// Limits on forks.
const (
	// MaxForks bounds the children of one request.
	MaxForks = 250
	// MaxTasks bounds a batch, which takes several requests.
	MaxTasks   = 100_000
	MaxRetries = 100
)

// What a fork finds in its environment, and the label that the tasks of a batch share.
const (
	ForkIndexVariable = "GODEL_FORK_INDEX"
	TaskVariable      = "GODEL_TASK"
	BatchLabel        = "batch"
)

// QueueField is the Field of the error about a full queue.
const QueueField = "queue"

// Fork asks for copies of a sandbox as it is now.
type Fork struct {
	// ID is the sandbox, and defaults to the event's subject.
	ID string `json:"id,omitempty"`
	// Count is 1 by default.
	Count int `json:"count,omitempty"`
	// Command makes each child a job. Env and Label are laid over the parent's.
	Command []string          `json:"command,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Label   map[string]string `json:"label,omitempty"`
	TTL     Duration          `json:"ttl,omitempty"`
	// FilesOnly gives the children none of the parent's processes, where a backend would.
	FilesOnly bool `json:"files_only,omitempty"`
	// Timeout ends each child's command. Retries is how often one that fails is run again from the snapshot.
	Timeout Duration `json:"timeout,omitempty"`
	Retries int      `json:"retries,omitempty"`

	// Tasks take the place of Count. Each gets a child, which has it in TaskVariable.
	Tasks []string `json:"tasks,omitempty"`
	// TaskCount is the size of the whole batch, if later requests bring more of it.
	TaskCount int `json:"task_count,omitempty"`
	// Snapshot makes this such a later request. It is the From of the first one's children, so the parent may
	// have ended. FirstIndex is the index of the first of Tasks.
	Snapshot   string `json:"snapshot,omitempty"`
	FirstIndex int    `json:"first_index,omitempty"`
}

// Validate returns an *Error that names the first field at fault.
func (f *Fork) Validate() error {
	if f.Count < 0 || f.Count > MaxForks {
		return Invalidf("count", "%d is not between 1 and %d; for more, give each a line of a file with --each", f.Count, MaxForks)
	}
	return firstError(
		(&Spawn{Command: f.Command, Env: f.Env, Label: f.Label, Timeout: f.Timeout}).Validate(),
		validateRetries(f.Retries), needs("retries", f.Retries != 0 && f.Command == nil, "a command"), f.validateTasks(),
	)
}

func (f *Fork) validateTasks() error {
	switch {
	case f.Tasks == nil:
		return firstError(needs("snapshot", f.Snapshot != "", "tasks"), needs("first_index", f.FirstIndex != 0, "tasks"), needs("task_count", f.TaskCount != 0, "tasks"))
	case len(f.Tasks) == 0 || len(f.Tasks) > MaxForks:
		return Invalidf("tasks", "one request takes 1 to %d; send more with the snapshot of the first", MaxForks)
	case f.Count != 0:
		return Invalidf("count", "each task gets one child, so leave it out")
	case f.FirstIndex < 0 || f.FirstIndex > MaxTasks || f.TaskCount < 0 || f.BatchSize() > MaxTasks:
		return Invalidf("task_count", "a batch has 1 to %d tasks, whose indexes start at 0", MaxTasks)
	}
	for _, task := range f.Tasks {
		if err := ValidateTask(task); err != nil {
			return err
		}
	}
	return firstError(needs("tasks", f.Command == nil, "a command"), needs("first_index", f.FirstIndex != 0 && f.Snapshot == "", "a snapshot"))
}

// BatchSize is how many tasks there are with those of earlier and later requests.
func (f *Fork) BatchSize() int { return max(f.TaskCount, f.FirstIndex+len(f.Tasks)) }

// ValidateTask checks that a task fits into its variable.
func ValidateTask(task string) error {
	if limit := int(MaxArgumentSize) - len(TaskVariable+"="); len(task) > limit {
		return FieldErrorf(CodeTooLarge, "tasks", "a task has %d bytes and the limit is %d; copy its data into the parent, and name the file in the task", len(task), limit)
	}
	return validateArgument("tasks", task)
}

// BatchName is the value of BatchLabel for the tasks that start from a snapshot.
func BatchName(snapshot string) string {
	digits := strings.TrimPrefix(snapshot, SnapshotPrefix)
	return digits[:min(len(digits), 8)]
}

// Retry asks for a fork whose job has failed to be run again, as a new sandbox from the same snapshot.
type Retry struct {
	// ID is the sandbox, and defaults to the event's subject.
	ID string `json:"id,omitempty"`
	// Timeout replaces that of the attempt before. Retries is as in a Fork.
	Timeout Duration `json:"timeout,omitempty"`
	Retries int      `json:"retries,omitempty"`
}

// Validate returns an *Error that names the first field at fault.
func (r *Retry) Validate() error { return validateRetries(r.Retries) }

func validateRetries(retries int) error {
	if retries < 0 || retries > MaxRetries {
		return Invalidf("retries", "%d is not between 0 and %d", retries, MaxRetries)
	}
	return nil
}
