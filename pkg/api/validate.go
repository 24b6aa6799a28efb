package api

import (
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Limits on a request.
const (
	// MaxRequestSize bounds a whole request event or HTTP body.
	MaxRequestSize = 256 * KiB
	// MaxArgumentSize is Linux's own bound on one argument or variable.
	MaxArgumentSize = 128*KiB - 1
	MaxLabels       = 64
	MaxMounts       = 64
	MaxCopies       = 64
	// MaxNameSize bounds labels, refs, branches and other one-line values.
	MaxNameSize = 255
	MaxPathSize = 4096
)

// MinResources is the least in which the guest and a shell can run.
var MinResources = Resources{CPU: 10, Memory: 16 * MiB, Disk: MiB, Pids: 8}

// MaxPids is the kernel's bound on a process limit.
const MaxPids = 4 << 20

// Validate returns an *Error that names the first field at fault.
func (s *Spawn) Validate() error {
	return firstError(
		validateAlias(s.Name), s.validateJob(), s.validateGit(), s.validateHostPaths(), s.validatePlacement(),
		s.validateResources(), validateEnv(s.Env), validateLabels(s.Label), validateVolumes(s.Volume), validateSecrets(s.Secret),
		ValidateHeaders(s.Header), validateNotes(s.Note), s.validateUpkeep(), validateCopies(s.Copy), ValidateHomeFiles(s.HomeFiles),
	)
}

// Validate returns an *Error that names the first field at fault.
func (e *Exec) Validate() error {
	if e.ID != "" && !IsName(e.ID) {
		return Invalidf("id", "use at most 63 lower-case letters, digits and dashes")
	}
	if len(e.Command) == 0 || e.Command[0] == "" {
		return Invalidf("command", `name a program, as in ["sh", "-c", "echo hello"]`)
	}
	for _, argument := range e.Command {
		if err := validateArgument("command", argument); err != nil {
			return err
		}
	}
	return firstError(validateArgument("workdir", e.Workdir), validateLine("user", e.User, 256), validateEnv(e.Env))
}

// IsName reports whether text can name a team, node, sandbox or process. Such a name is safe as a
// file name, a URL segment and a token of a NATS subject.
func IsName(text string) bool {
	return text != "" && len(text) <= 63 && text[0] != '-' &&
		strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

// IsLocalRepo reports whether repo is a place on the node's host rather than on a server.
func IsLocalRepo(repo string) bool {
	return strings.HasPrefix(repo, "/") || strings.HasPrefix(repo, "file://")
}

// IsRepoURL reports whether git reads repo as a URL (scp's host:path too) rather than as a path.
func IsRepoURL(repo string) bool {
	host, _, found := strings.Cut(repo, ":")
	return found && host != "" && !strings.Contains(host, "/")
}

// SplitMount returns the two sides of an entry of Spawn.Mount.
func SplitMount(mount string) (host, inside string) {
	mount = strings.TrimSuffix(mount, ":ro")
	if host, inside, found := strings.Cut(mount, ":"); found {
		return host, inside
	}
	return mount, mount
}

func (s *Spawn) validateJob() error {
	if s.Command != nil {
		job := s.Job()
		return firstError(job.Validate(), needs("idle_timeout", s.IdleTimeout != 0, "a sandbox with no command, since a job is never idle"))
	}
	return firstError(
		needs("timeout", s.Timeout != 0, "a command; ttl limits a sandbox's life"),
		needs("stdin", s.Stdin, "a command"), needs("tty", s.TTY != nil, "a command"),
		needs("workdir", s.Workdir != "", "a command"),
	)
}

func (s *Spawn) validateGit() error {
	if err := firstError(
		validateLine("repo", s.Repo, MaxPathSize), validateLine("ref", s.Ref, MaxNameSize),
		validateLine("git_name", s.GitName, MaxNameSize), validateLine("git_email", s.GitEmail, MaxNameSize),
	); err != nil {
		return err
	}
	switch {
	case s.RepoSecret != "" && ValidateSecretName("repo_secret", s.RepoSecret) != nil:
		return ValidateSecretName("repo_secret", s.RepoSecret)
	case s.RepoSecret != "" && s.From == "" && (s.Repo == "" || IsLocalRepo(s.Repo)):
		return needs("repo_secret", true, "a repo on a server")
	case s.Push && s.Ephemeral:
		return Invalidf("push", "an ephemeral sandbox has no work to push")
	case s.Branch != "" && !isBranchName(s.Branch):
		return Invalidf("branch", "%.80q is not a valid git branch name of at most 200 bytes", s.Branch)
	case s.Repo == "":
		return firstError(
			needs("ref", s.Ref != "", "a repo"), needs("dirty", s.Dirty, "a repo"), needs("work_tree", s.WorkTree, "a repo"),
			needs("push", s.Push && s.From == "", "a repo"),
		)
	case !path.IsAbs(s.Repo) && !IsRepoURL(s.Repo), strings.HasPrefix(s.Repo, "-"):
		return Invalidf("repo", "%.80q is neither an absolute path nor a git URL", s.Repo)
	case hasPassword(s.Repo):
		return Invalidf("repo", "a password in the URL would stay in the event log; store it with `godel secret set`, and name that as repo_secret")
	case strings.HasPrefix(s.Ref, "-"):
		return Invalidf("ref", "%q is not a branch, tag or commit", s.Ref)
	case s.Dirty && s.Ref != "" && s.Ref != "HEAD":
		return Invalidf("dirty", "uncommitted changes belong to HEAD, so leave out ref")
	case s.WorkTree && (s.Dirty || s.Ref != ""):
		return Invalidf("work_tree", "it stands for the files on disk, so leave out ref and dirty")
	}
	return firstError(
		needs("dirty", s.Dirty && !path.IsAbs(s.Repo), "a local path as repo"), needs("work_tree", s.WorkTree && !path.IsAbs(s.Repo), "a local path as repo"),
	)
}

func hasPassword(repo string) bool {
	_, rest, _ := strings.Cut(repo, "://")
	authority, _, _ := strings.Cut(rest, "/")
	at := strings.LastIndex(authority, "@")
	return at >= 0 && strings.Contains(authority[:at], ":")
}

// isBranchName applies the rules of git check-ref-format --branch.
func isBranchName(name string) bool {
	if len(name) > 200 || name == "@" || name == "HEAD" || name[0] == '-' || strings.HasSuffix(name, ".") ||
		strings.ContainsAny(name, ` ~^:?*[\`) || strings.ContainsFunc(name, unicode.IsControl) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

func (s *Spawn) validateHostPaths() error {
	if len(s.Mount)+len(s.Tool) > MaxMounts {
		return Invalidf("mount", "at most %d mounts and tools", MaxMounts)
	}
	for _, mount := range s.Mount {
		if err := validateLine("mount", mount, MaxPathSize); err != nil {
			return err
		}
		if host, inside := SplitMount(mount); !path.IsAbs(host) || !path.IsAbs(inside) || strings.Contains(inside, ":") {
			return Invalidf("mount", "%.80q must be /host/path or /host/path:/path/inside; mounts are always read-only", mount)
		}
	}
	for _, tool := range s.Tool {
		if err := validateLine("tool", tool, MaxPathSize); err != nil {
			return err
		}
		if tool == "" || (strings.Contains(tool, "/") && !path.IsAbs(tool)) {
			return Invalidf("tool", "%.80q must be a program's name or its absolute path", tool)
		}
	}
	return nil
}

func validateCopies(copies []string) error {
	if len(copies) > MaxCopies {
		return Invalidf("copy", "at most %d files and folders; name a folder that holds them", MaxCopies)
	}
	for _, entry := range copies {
		if err := validateLine("copy", entry, MaxPathSize); err != nil {
			return err
		}
		if host, inside := SplitMount(entry); !path.IsAbs(host) || inside == "" || strings.Contains(inside, ":") {
			return Invalidf("copy", "%.80q must be /host/path or /host/path:INSIDE, where a relative INSIDE starts at %s", entry, Workspace)
		}
	}
	return nil
}

func (s *Spawn) validatePlacement() error {
	switch {
	case s.From != "" && (s.Repo != "" || s.Template != ""):
		return Invalidf("from", "a snapshot has its own workspace and template, so leave out repo and template")
	case s.FilesOnly && s.From == "":
		return needs("files_only", true, "a snapshot to start from")
	case s.Backend != "" && !IsName(s.Backend):
		return Invalidf("backend", "%.80q is not a backend's name", s.Backend)
	case s.Priority < -MaxPriority || s.Priority > MaxPriority:
		return Invalidf("priority", "%d is not between %d and %d", s.Priority, -MaxPriority, MaxPriority)
	case s.OnExpiry != "" && s.OnExpiry != ExpiryStops && s.OnExpiry != ExpiryPauses:
		return Invalidf("on_expiry", "%.80q is neither stop nor pause", s.OnExpiry)
	case s.User != "" && (!IsName(s.User) || s.User == "root" || s.User == "agent"):
		return Invalidf("user", "%.80q must be lower-case letters, digits and dashes, and neither root nor agent", s.User)
	case s.Isolation == IsolationNone && (s.ProbeHTTP != "" || s.ProbeTCP != 0):
		return Invalidf("isolation", "at none a sandbox's ports are the host's own, so only probe_exec works")
	case s.Isolation != "" && !s.Isolation.Known():
		return Invalidf("isolation", "%.80q is not one of none, process and vm", s.Isolation)
	}
	return nil
}

func (s *Spawn) validateResources() error {
	limits := s.Or(DefaultResources)
	switch {
	case limits.CPU < MinResources.CPU:
		return Invalidf("cpu", "%s is below the least, %s", limits.CPU, MinResources.CPU)
	case limits.Memory < MinResources.Memory:
		return Invalidf("memory", "%s is below the least, %s; a number without a unit is bytes", limits.Memory, MinResources.Memory)
	case limits.Disk < MinResources.Disk:
		return Invalidf("disk", "%s is below the least, %s; a number without a unit is bytes", limits.Disk, MinResources.Disk)
	case limits.Pids < MinResources.Pids || limits.Pids > MaxPids:
		return Invalidf("pids", "%d is not between %d and %d", limits.Pids, MinResources.Pids, MaxPids)
	}
	return nil
}

func validateEnv(env map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if name == "" || strings.Contains(name, "=") {
			return Invalidf("env", "%.80q is not a variable's name", name)
		}
		if err := validateArgument("env", name+"="+env[name]); err != nil {
			return err
		}
	}
	return nil
}

func validateLabels(labels map[string]string) error {
	if len(labels) > MaxLabels {
		return Invalidf("label", "at most %d labels", MaxLabels)
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if key == "" || strings.Contains(key, "=") {
			return Invalidf("label", "%.80q is not a label's key", key)
		}
		if err := firstError(validateLine("label", key, MaxNameSize), validateLine("label", labels[key], MaxNameSize)); err != nil {
			return err
		}
	}
	return nil
}

func validateArgument(field, value string) error {
	switch {
	case len(value) > int(MaxArgumentSize):
		return FieldErrorf(CodeTooLarge, field, "a value has %d bytes and the limit is %d; pass it as a file or on stdin", len(value), int(MaxArgumentSize))
	case strings.Contains(value, "\x00"):
		return Invalidf(field, "a value holds a NUL byte, which no program can receive")
	case !utf8.ValidString(value):
		return Invalidf(field, "a value is not UTF-8; pass binary data as a file or on stdin")
	}
	return nil
}

func validateLine(field, value string, limit int) error {
	switch {
	case len(value) > limit:
		return FieldErrorf(CodeTooLarge, field, "a value has %d bytes and the limit is %d", len(value), limit)
	case strings.ContainsFunc(value, unicode.IsControl) || !utf8.ValidString(value):
		return Invalidf(field, "%.80q must be one line of UTF-8 text", value)
	}
	return nil
}

func needs(field string, misplaced bool, what string) error {
	if misplaced {
		return Invalidf(field, "needs %s", what)
	}
	return nil
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
