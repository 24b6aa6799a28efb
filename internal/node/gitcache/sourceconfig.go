package gitcache

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"godel.dev/godel/internal/workspace/git"
)

// setting is one entry of git's configuration. Its value may hold a credential.
type setting struct {
	section, subsection, name, value string
	// file is where it is written, and isOwn says that this is the repository's file, not the user's.
	file  string
	isOwn bool
}

func (s setting) key() string {
	if s.subsection == "" {
		return s.section + "." + s.name
	}
	return s.section + "." + s.subsection + "." + s.name
}

// sourceConfig is the configuration that git uses in a local source, in git's order.
type sourceConfig []setting

func readConfig(ctx context.Context, runner git.Runner) (sourceConfig, error) {
	listing, err := runner.Output(ctx, "config", "-z", "--list", "--show-scope", "--show-origin")
	var config sourceConfig
	for fields := range slices.Chunk(git.Records(listing), 3) {
		if len(fields) < 3 {
			break
		}
		key, value, hasValue := strings.Cut(fields[2], "\n")
		if !hasValue {
			value = "true"
		}
		s := setting{value: value, isOwn: fields[0] == "local" || fields[0] == "worktree"}
		if file, isFile := strings.CutPrefix(fields[1], "file:"); isFile && filepath.IsAbs(file) {
			s.file = file
		}
		s.section, s.name, _ = strings.Cut(key, ".")
		if dot := strings.LastIndexByte(s.name, '.'); dot >= 0 {
			s.subsection, s.name = s.name[:dot], s.name[dot+1:]
		}
		config = append(config, s)
	}
	return config, err
}

// readStampedConfig also returns stamps that change when the configuration may have.
func readStampedConfig(ctx context.Context, source git.Layout) (sourceConfig, []stamp, error) {
	home, _ := os.UserHomeDir()
	files := []string{filepath.Join(source.CommonDir, "config"), filepath.Join(source.GitDir, "config.worktree")}
	if global := os.Getenv("GIT_CONFIG_GLOBAL"); global != "" {
		files = append(files, global)
	} else {
		files = append(files, filepath.Join(home, ".gitconfig"), filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git", "config"))
	}
	// Stamped first, so that a change during the reading is noticed next time.
	var stamps []stamp
	for _, file := range files {
		stamps = append(stamps, stampOf(file))
	}
	config, err := readConfig(ctx, source.Runner())
	for _, s := range config {
		if s.file != "" && !slices.Contains(files, s.file) {
			files, stamps = append(files, s.file), append(stamps, stampOf(s.file))
		}
	}
	return config, stamps, err
}

// own leaves out the user's and the system's settings.
func (c sourceConfig) own() sourceConfig {
	return slices.DeleteFunc(slices.Clone(c), func(s setting) bool { return !s.isOwn })
}

// subsections lists those of a section, such as the remotes' names, in the order of their first settings.
func (c sourceConfig) subsections(section string) (names []string) {
	seen := map[string]bool{"": true}
	for _, s := range c {
		if s.section == section && !seen[s.subsection] {
			seen[s.subsection], names = true, append(names, s.subsection)
		}
	}
	return names
}

func (c sourceConfig) values(section, subsection, name string) (values []string) {
	for _, s := range c {
		if s.section == section && s.subsection == subsection && s.name == name {
			values = append(values, s.value)
		}
	}
	return values
}

// value returns the one that counts, or "".
func (c sourceConfig) value(section, subsection, name string) string {
	values := append([]string{""}, c.values(section, subsection, name)...)
	return values[len(values)-1]
}

func isTrue(value string) bool {
	return !slices.Contains([]string{"false", "no", "off", "0", ""}, strings.ToLower(value))
}

// rewrite applies the longest of the url.BASE.insteadOf, or pushInsteadOf, rules that fits.
func (c sourceConfig) rewrite(rule, address string) (rewritten string, matched bool) {
	rewritten, longest := address, -1
	for _, s := range c {
		if rest, fits := strings.CutPrefix(address, s.value); fits && s.section == "url" && s.name == rule && len(s.value) > longest {
			rewritten, longest = s.subsection+rest, len(s.value)
		}
	}
	return rewritten, longest >= 0
}

// fetchURLs returns a remote's URLs as git uses them.
func (c sourceConfig) fetchURLs(remote string) []string { return c.urls(remote, "url") }

func (c sourceConfig) urls(remote, name string) []string {
	urls := c.values("remote", remote, name)
	for i, address := range urls {
		urls[i], _ = c.rewrite("insteadof", address)
	}
	return urls
}

// pushURLs is empty if the remote is pushed to where it is fetched from.
func (c sourceConfig) pushURLs(remote string) []string {
	urls := c.urls(remote, "pushurl")
	if len(urls) > 0 {
		return urls
	}
	for _, address := range c.values("remote", remote, "url") {
		if rewritten, matched := c.rewrite("pushinsteadof", address); matched {
			urls = append(urls, rewritten)
		}
	}
	return urls
}

func (c sourceConfig) isPromisor(remote string) bool {
	return isTrue(c.value("remote", remote, "promisor")) || c.value("remote", remote, "partialclonefilter") != "" ||
		c.value("extensions", "", "partialclone") == remote
}
