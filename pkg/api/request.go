package api

import (
	"cmp"
	"time"
)

// Spawn asks for a sandbox. Its fields are named as the flags of `godel spawn`.
type Spawn struct {
	// Name stands for the sandbox's id. No other live sandbox of the team can have it.
	Name string `json:"name,omitempty"`
	// Command makes the sandbox a job, which ends when the command does.
	Command []string `json:"command,omitempty"`
	// Timeout, Stdin, TTY and Workdir apply to the job's command as they do to an Exec.
	Timeout Duration      `json:"timeout,omitempty"`
	Stdin   bool          `json:"stdin,omitempty"`
	TTY     *TerminalSize `json:"tty,omitempty"`
	Workdir string        `json:"workdir,omitempty"`

	// Repo is an absolute path on the node's host, or a git URL.
	Repo string `json:"repo,omitempty"`
	Ref  string `json:"ref,omitempty"`
	// Branch is the sandbox's own branch, godel/<id> by default.
	Branch string `json:"branch,omitempty"`
	// Dirty brings along the uncommitted changes of a local Repo, as part of the sandbox's work.
	Dirty bool `json:"dirty,omitempty"`
	// WorkTree brings them too, if Repo has a work tree, but they are no part of the work.
	WorkTree bool `json:"work_tree,omitempty"`
	// Push sends the work to Repo as Branch when the sandbox ends.
	Push bool `json:"push,omitempty"`
	// RepoSecret names the token or SSH key with which the node fetches and pushes. The sandbox never has it.
	RepoSecret string `json:"repo_secret,omitempty"`
	GitName    string `json:"git_name,omitempty"`
	GitEmail   string `json:"git_email,omitempty"`

	// Mount lists read-only host paths, each as PATH or PATH:PATH_INSIDE.
	Mount []string `json:"mount,omitempty"`
	// Tool lists host programs to show with what they need, each by name or absolute path.
	Tool []string `json:"tool,omitempty"`
	// Copy lists host files and folders to copy in before the first command, each as PATH or PATH:PATH_INSIDE.
	Copy []string `json:"copy,omitempty"`
	// HomeFiles has settings to write before the first command, by their paths from the home. A file that is there
	// stays, but a JSON object gains the keys that it lacks.
	HomeFiles map[string]string `json:"home_files,omitempty"`
	// Volume lists the team's volumes, each as NAME:PATH_INSIDE or NAME:PATH_INSIDE:ro.
	Volume []string `json:"volume,omitempty"`
	// Allow has the network rules that the sandbox has beside its team's and its template's.
	// With From, an empty list keeps out the snapshot's rules.
	Allow []string `json:"allow,omitzero"`
	// Header has the headers that the proxy sets in its requests.
	Header []Header `json:"header,omitempty"`
	// Secret lists the team's secrets, each as NAME or NAME:DELIVERY.
	Secret []string `json:"secret,omitempty"`
	// From is a snapshot or an ended sandbox to start from, in place of Repo and Template.
	From string `json:"from,omitempty"`
	// FilesOnly leaves out that snapshot's memory.
	FilesOnly bool `json:"files_only,omitempty"`
	// Template is NAME or NAME:VERSION.
	Template string `json:"template,omitempty"`
	Backend  string `json:"backend,omitempty"`
	// Isolation is the lowest level that will do.
	Isolation Isolation `json:"isolation,omitempty"`
	Resources
	Upkeep
	// Ephemeral says that its files are not saved at its end.
	Ephemeral bool `json:"ephemeral,omitempty"`
	// Priority orders the queue of one team, highest first.
	Priority int `json:"priority,omitempty"`
	// NoQueue refuses the request if it would have to wait for room in a quota.
	NoQueue bool `json:"no_queue,omitempty"`
	// TTL stops the sandbox that long after it began to run, unless OnExpiry says otherwise.
	TTL      Duration `json:"ttl,omitempty"`
	OnExpiry OnExpiry `json:"on_expiry,omitempty"`
	// IdleTimeout pauses it after that long with no command and no request. The next request resumes it.
	IdleTimeout Duration          `json:"idle_timeout,omitempty"`
	Env         map[string]string `json:"env,omitempty"`
	Label       map[string]string `json:"label,omitempty"`
	// Note is kept and shown for the caller. Unlike a label it can be long, and selects nothing.
	Note map[string]string `json:"note,omitempty"`
	// User is another name for the sandbox's account, whose home is then /home/NAME too.
	User string `json:"user,omitempty"`
	// Nested lets commands make sandboxes of their own, as bubblewrap, Chromium and podman do. In a jail
	// that needs the team's grant. A VM always allows it.
	Nested bool `json:"nested,omitempty"`
}

// DefaultTemplate shows the host's system folders.
const DefaultTemplate = "default"

// Job is the process that runs the spawn's command.
func (s *Spawn) Job() Exec {
	return Exec{ID: JobProcess, Command: s.Command, Workdir: s.Workdir, Timeout: s.Timeout, Grace: DefaultGrace, Stdin: s.Stdin, TTY: s.TTY}
}

// Or returns r with each zero limit taken from defaults.
func (r Resources) Or(defaults Resources) Resources {
	return Resources{
		CPU:    cmp.Or(r.CPU, defaults.CPU),
		Memory: cmp.Or(r.Memory, defaults.Memory),
		Disk:   cmp.Or(r.Disk, defaults.Disk),
		Pids:   cmp.Or(r.Pids, defaults.Pids),
	}
}

// DefaultBranch is the branch of a sandbox that names none.
func DefaultBranch(sandboxID string) string { return "godel/" + sandboxID }

// Stop asks for a sandbox to be stopped, its work saved first.
type Stop struct {
	// ID defaults to the event's subject.
	ID string `json:"id,omitempty"`
	// Grace is how long commands get between SIGTERM and SIGKILL, DefaultGrace if absent.
	Grace *Duration `json:"grace,omitempty"`
	// Discard deletes the files and the work of a sandbox that has ended. Any other refuses it.
	Discard bool `json:"discard,omitempty"`
}

// The time that commands get to end by themselves.
const (
	DefaultGrace = Duration(30 * time.Second)
	MaxGrace     = Duration(10 * time.Minute)
)
